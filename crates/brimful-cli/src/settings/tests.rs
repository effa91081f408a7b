use super::*;

fn parse(text: &str) -> Result<Settings, LineError> {
    let environment = |name: &str| match name {
        "SLOTS" => Some("7".to_owned()),
        "EMPTY" => Some(String::new()),
        "YAML_TEXT" => Some("x\nserver: { token: ${SLOTS} }".to_owned()),
        _ => None,
    };
    Settings::resolve(yaml::parse(text)?, Path::new("/srv/100% shop"), &environment)
}

fn valid(text: &str) -> Settings {
    parse(text).unwrap_or_else(|error| panic!("{error:?} in\n{text}"))
}

fn exec_words(words: &str) -> Vec<String> {
    let settings = valid(&format!("queues:\n  q:\n    routes:\n      T: {{ exec: {words} }}"));
    let Some(Target::Exec(exec)) = &settings.queues["q"].routes[0].1.target else { panic!("not exec") };
    [vec![exec.program.display().to_string()], exec.arguments.clone()].concat()
}

#[test]
fn an_empty_file_gives_the_defaults() {
    for text in ["", "# nothing\n", "---\n", "queues:\nserver:\n"] {
        let settings = valid(text);
        assert_eq!(settings.broker.value, "sqlite:///srv/100%25 shop/brimful.db");
        assert_eq!(settings.listen.to_string(), "127.0.0.1:7700");
        assert_eq!(settings.shutdown_timeout, Duration::from_secs(25));
        assert!(settings.queues.is_empty());
    }
}

#[test]
fn broadcasts_of_one_stream_may_take_different_types() {
    let queue =
        |key, route| format!("  {key}: {{ name: s, broadcast: true, routes: {{ {route}: {{ ignore: true }} }} }}\n");
    let settings = valid(&format!("queues:\n{}{}", queue("a", "T"), queue("b", "U")));
    assert!(settings.check_overlaps(|_| true).unwrap().is_empty());
}

#[test]
fn every_queue_key_is_read() {
    let settings = valid(
        "broker: memory://
queues:
  only-published:
  orders:
    broker: sqlite:///abs.db
    name: real
    group: billing
    start: Latest
    concurrency: ${SLOTS}
    prefetch: 0
    receive: { max: 5, wait: 1s, max_backoff: 2s }
    ack: after
    lease: 3s
    timeout: 4m
    ordered: true
    retry: { attempts: 2, backoff: 5ms, max_backoff: 6s }
    type_header: kind
    type_field: event.kind
    routes: { 404: { ignore: true }, '*': { http: 'http://127.0.0.1:1/', batch: { size: 3 } } }",
    );
    assert_eq!(settings.queues["only-published"].broker.value, "memory://");
    let q = &settings.queues["orders"];
    assert_eq!([&q.broker.value, &q.name, &q.group], ["sqlite:///abs.db", "real", "billing"]);
    assert_eq!([&q.type_header, &q.type_field], ["kind", "event.kind"]);
    assert_eq!((&q.start, q.ordered, q.ack_before), (&Some(brimful::Start::Latest), true, false));
    assert_eq!([q.concurrency, q.prefetch, q.receive_max], [7, 0, 5].map(Some));
    assert_eq!(
        [q.receive_wait, q.receive_max_backoff, q.lease, q.timeout],
        [1, 2, 3, 240].map(Duration::from_secs).map(Some)
    );
    let retry = brimful::Retry::default().attempts(2).backoff(Duration::from_millis(5));
    assert_eq!(q.retry, Some(retry.max_backoff(Duration::from_secs(6))));
    assert_eq!([&q.routes[0].0, &q.routes[1].0], ["404", "*"]);
    assert_eq!(q.routes[1].1.batch, Some(brimful::Batching::new(3, Duration::from_millis(200))));
}

#[test]
fn every_scheduling_key_is_read_and_a_route_s_retry_starts_from_the_queue_s() {
    let settings = valid(
        "queues:
  q:
    fair: true
    unavailable: Key
    limits: { rate: 1/s, concurrency: 2, rate_per_key: 3/m, concurrency_per_key: 4 }
    retry: { attempts: 2, backoff: 5ms }
    routes:
      T:
        ignore: true
        timeout: 6s
        retry: { attempts: 7 }
        concurrency: 8
        rate_limit: 9/s
        limits: { concurrency: 10 }
        batch: { per_key: 11 }",
    );
    let (q, second) = (&settings.queues["q"], Duration::from_secs(1));
    assert!(q.fair && q.throttles_keys);
    assert_eq!([q.limits.rate, q.limits.rate_per_key], [Some((1, second)), Some((3, second * 60))]);
    assert_eq!([q.limits.concurrency, q.limits.concurrency_per_key], [2, 4].map(Some));
    let route = &q.routes[0].1;
    assert_eq!((route.timeout, route.rate_limit), (Some(second * 6), Some((9, second))));
    assert_eq!([route.concurrency, route.limits.concurrency], [8, 10].map(Some));
    assert_eq!(route.retry, Some(brimful::Retry::default().attempts(7).backoff(Duration::from_millis(5))));
    assert_eq!(route.batch, Some(brimful::Batching::new(500, Duration::from_millis(200)).per_key(11)));
}

#[test]
fn every_once_key_is_read() {
    let settings = valid(
        "store: sqlite://keys.db
once:
  room: { exec: [make], wait: 1s, lease: 2s, timeout: 3s, keep: 4s }
  plain: { http: 'http://127.0.0.1:1/', keep: Forever }",
    );
    assert_eq!(settings.store.as_ref().unwrap().value, "sqlite:///srv/100%25 shop/keys.db");
    let (room, plain) = (&settings.once["room"], &settings.once["plain"]);
    assert_eq!([Some(room.wait), room.lease, room.timeout, room.keep], [1, 2, 3, 4].map(Duration::from_secs).map(Some));
    assert_eq!((plain.wait.as_secs(), plain.keep), (30, None));
    assert!(!settings.uses_default_broker());
}

#[test]
fn variables_fill_values_and_nothing_else() {
    assert_eq!(
        exec_words(r#"[p, "${SLOTS}-${NONE:-a:b}-${EMPTY:-c}-${EMPTY}", "$${SLOTS} $$ $HOME", "${YAML_TEXT}"] "#),
        ["p", "7-a:b-c-", "${SLOTS} $$ $HOME", "x\nserver: { token: ${SLOTS} }"]
    );
    valid("# ${NOT_SET}\n");
}

#[test]
fn arguments_stay_as_written_and_paths_start_from_the_folder() {
    assert_eq!(exec_words("[true, 007, 1.50, no, -c]"), ["true", "007", "1.50", "no", "-c"]);
    assert_eq!(exec_words("[bin/run]"), ["/srv/100% shop/bin/run"]);
}

#[test]
fn a_redis_queue_takes_its_own_keys_and_a_ca_file_beside_the_settings() {
    let settings = valid(
        "queues: { q: { broker: 'rediss://h?ca_file=ca.pem&type=list', start: 17-1, trim: true, body_field: b } }",
    );
    let q = &settings.queues["q"];
    assert_eq!(q.broker.value, "rediss://h?ca_file=/srv/100%25 shop/ca.pem&type=list");
    assert_eq!((&q.start, q.trim, &*q.body_field), (&Some(brimful::Start::After("17-1".into())), true, "b"));
}

#[test]
fn anchors_share_settings_between_queues() {
    let settings = valid("queues:\n  a: &common\n    lease: 9s\n  b:\n    <<: *common\n    group: g");
    assert_eq!(settings.queues["b"].lease, Some(Duration::from_secs(9)));
}

#[test]
fn an_error_gives_its_line_and_the_remedy() {
    let queue = |lines: &str| format!("queues:\n  q:\n    {lines}\n");
    let route = |route: &str| queue(&format!("routes:\n      {route}"));
    for (text, line, remedy) in [
        ("\nbrokr: x".to_owned(), 2, "did you mean `broker`?"),
        ("server:\n  listen: 0.0.0.0:1".to_owned(), 2, "set `token` too"),
        ("server:\n  token: ${EMPTY}\n  listen: 0.0.0.0:1".to_owned(), 3, "set `token` too"),
        ("server:\n  listen: 7700".to_owned(), 2, "as in 127.0.0.1:7700"),
        ("server:\n  token: ${MISSING}".to_owned(), 2, "the environment has no MISSING"),
        ("queues:\n\tq:".to_owned(), 2, "indent with spaces"),
        ("broker:\u{a0}memory://".to_owned(), 1, "a no-break space"),
        ("queues:\n\u{a0}\u{a0}q:".to_owned(), 2, "a no-break space"),
        ("```yaml\nbroker: memory://\n```".to_owned(), 1, "Markdown fence"),
        ("queues: [a, b]".to_owned(), 1, "keys and values belong here"),
        (queue("lease: 1s\n    Concurency: 3"), 4, "did you mean `concurrency`?"),
        (queue("retry: { atempts: 3 }"), 3, "did you mean `attempts`?"),
        (queue("retry: 3"), 3, "keys and values belong here"),
        (queue("retry: { attempts: 0 }"), 3, "`attempts`: write a whole number from 1"),
        (queue("concurrency: 0"), 3, "from 1 to 1000000"),
        (queue("concurrency: many"), 3, "or auto"),
        (queue("max_concurrency: 0"), 3, "from 1 to 1000000"),
        (queue("concurrency: [1]"), 3, "a single value belongs here"),
        (queue("prefetch: lots"), 3, "or auto"),
        (queue("lease: 30"), 3, "a number and a unit"),
        (queue("lease: 1ms"), 3, "the least is 100ms"),
        (queue("unwrap: sns"), 3, "`unwrap: [sns]`"),
        (queue("unwrap: [sns, kafka]"), 3, "sns or eventbridge"),
        (queue("start: now"), 3, "write earliest or latest"),
        (queue("ordered: true\n    ack: before"), 4, "rules out `ordered`"),
        (queue("ack: before\n    retry: { attempts: 2 }"), 3, "rules out `retry`"),
        (queue("ack: before\n    routes: { T: { ignore: true, retry: {} } }"), 3, "rules out `retry`"),
        (queue("ack: before\n    unavailable: key"), 3, "rules out `unavailable: key`"),
        (queue("unavailable: tenant"), 3, "write route or key"),
        (queue("limits: 10/s"), 3, "as in `limits: { rate: 100/s"),
        (queue("limits: { rate: 10 }"), 3, "`rate`: write a number above zero and a period"),
        (queue("limits: { rate_perkey: 1/s }"), 3, "did you mean `rate_per_key`?"),
        (route("T: { ignore: true, limits: { concurrency_per_key: 0 } }"), 4, "`concurrency_per_key`: write a whole"),
        (route("T: { ignore: true, batch: { per_key: 0 } }"), 4, "`per_key`: write a whole"),
        (route("T: { exec: python3 x.py }"), 4, "a list belongs here"),
        (route("T: { exec: [] }"), 4, "names no program"),
        (queue("unrouted: wait"), 3, "write dead or retry"),
        ("once:\n  room:".to_owned(), 2, "exactly one of `http: URL` and `exec"),
        ("once:\n  room: { exec: [a], batch: {} }".to_owned(), 2, "unknown key \"batch\""),
        ("once:\n  room:\n    exec: [a]\n    keep: always".to_owned(), 4, "or write forever"),
        ("once:\n  room:\n    exec: [a]\n    lease: 1ms".to_owned(), 4, "the least is 100ms"),
        ("once:\n  room:\n    exec: [a]\n    wait: 0s".to_owned(), 4, "the least is 1ms"),
        (route("T: { exec: [a], http: 'http://127.0.0.1/', ignore: true }"), 4, "exactly one of"),
        (route("T:"), 4, "exactly one of"),
        (route("T: { exec: [a], http: 'http://127.0.0.1/' }"), 4, "exactly one of"),
        (route("T: { exec: [a], secret: abcd }"), 4, "only an `http` route"),
        (route("T: { http: 'localhost:8080' }"), 4, "write a whole URL"),
        (route("T: { http: ${URL} }"), 4, "in quotes"),
        (route("*: { ignore: true }"), 4, "in quotes"),
        (route("T: { ignore: true }\n      T: { ignore: true }"), 5, "\"T\" appears twice"),
    ] {
        let Err(error) = parse(&text) else { panic!("accepted:\n{text}") };
        assert!(error.line == line && error.problem.contains(remedy), "{error:?} for\n{text}");
    }
}

#[test]
fn an_error_never_shows_a_secret() {
    for line in [
        "{ http: 'http://127.0.0.1/', secret: 'hunter2!' }",
        "{ http: 'http://127.0.0.1/', secret:hunter2 }",
        "{ http: 'ftp://me:hunter2@127.0.0.1/' }",
        "{ http: 'http://127.0.0.1/', headers: { A: \"hunter2\\0\" } }",
        "{ http: 'http://127.0.0.1/', secret: 'hunter2",
    ] {
        let Err(error) = parse(&format!("queues:\n  q:\n    routes:\n      T: {line}")) else { panic!("{line}") };
        assert!(!error.problem.contains("hunter2"), "{error:?}");
    }
}

#[test]
fn the_template_is_valid_with_its_examples_switched_on() {
    let template = include_str!("template.yml");
    assert_eq!(valid(template).queues["orders"].routes.len(), 1);
    let is_setting =
        |line: &str| line.trim_start_matches(['#', ' ']).split(' ').next().is_some_and(|w| w.ends_with(':'));
    let all_on: Vec<_> = template
        .lines()
        .filter(|line| is_setting(line))
        .map(|line| match line.trim_start().starts_with('#') {
            true => line.replacen("# ", "", 1),
            false => line.to_owned(),
        })
        .collect();
    assert_eq!(valid(&all_on.join("\n")).queues["orders"].routes.len(), 5);
}

proptest::proptest! {
    #![proptest_config(crate::seeded_config())]

    #[test]
    fn a_damaged_file_parses_or_gives_an_error_with_a_line(at in 0..2000_usize, junk in "(\\$\\{|[\\[\\]{}:,&*!\"'\t\n 한-]){1,4}") {
        let mut text = include_str!("template.yml").replace("    # ", "    ");
        text.insert_str(at % text.len(), &junk);
        if let Err(error) = parse(&text) {
            assert!((1..=text.lines().count() as u64 + 1).contains(&error.line), "{error:?}");
        }
    }
}
