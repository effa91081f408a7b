//! What the README and the manual tell a new user to do.

use serde_json::{Value, json};

use crate::support::{Project, Reply, output_of, repository};

/// A copy of an example, at the same path as in the repository, that listens on a free port.
fn copy_of(example: &str) -> Project {
    let project = Project::empty();
    for entry in repository().join(example).read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let free_port = if name == "brimful.yml" { "server: { listen: '127.0.0.1:0' }\n" } else { "" };
        if !name.contains(".db") && entry.path().is_file() {
            project.write(&format!("{example}/{name}"), std::fs::read_to_string(entry.path()).unwrap() + free_port);
        }
    }
    project
}

#[tokio::test]
async fn the_readme_s_commands_show_a_retry_a_dead_letter_and_a_summary() {
    follow_the_readme(&copy_of("examples/quickstart")).await;
}

#[tokio::test]
async fn the_quickstart_runs_on_redis_with_only_the_url_changed() {
    for query in ["", "?type=list"] {
        let (redis, project) = (brimful_testbed::Redis::start(), copy_of("examples/quickstart"));
        let file = "examples/quickstart/brimful.yml";
        project.write(file, project.read(file).replace("sqlite://brimful.db", &(redis.url() + query)));
        follow_the_readme(&project).await;
        assert!(redis.run("DBSIZE").integer() > 0);
    }
}

#[tokio::test]
async fn the_quickstart_runs_on_sqs() {
    let (project, file) = (copy_of("examples/quickstart").on_sqs(), "examples/quickstart/brimful.yml");
    let settings = project.read(file).replace("sqlite://brimful.db", "sqs://");
    project.write(file, settings.replace("  orders:\n", "  orders:\n    name: quickstart\n    create: true\n"));
    follow_the_readme(&project).await;
}

async fn follow_the_readme(project: &Project) {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let mut commands = readme.lines().filter_map(|line| line.strip_prefix("cargo run --no-default-features -- "));

    let served = project.run(commands.next().unwrap()).await.succeeded();
    for words in ["retry in", "billed on attempt 2", "dead letter", "refunded", "4 page views"] {
        assert!(served.stderr.contains(words), "{words}: {served:#?}");
    }
    let table: Vec<_> = served.stdout.lines().take(2).collect();
    assert_eq!(table, ["QUEUE   ACKNOWLEDGED  RETRIED  DEAD", "orders             9        1     1"]);
    assert!(readme.contains(&table.join("\n")));
    assert!(project.run(commands.next().unwrap()).await.succeeded().stdout.contains("the card has expired"));
}

#[tokio::test]
async fn cargo_s_build_events_reach_one_route_for_each_type() {
    let project = copy_of("examples/builds");
    project.write("Cargo.toml", "[package]\nname = 'sample'\nedition = '2024'\n[workspace]\n");
    project.write("build.rs", "fn main() {}");
    project.write("src/lib.rs", "fn never_used() {}");
    let mut cargo = project.command(env!("CARGO"));
    cargo.args(["build", "--offline", "--message-format=json", "--target-dir", "target"]).env_remove("RUSTFLAGS");
    let events = output_of(&mut cargo, b"").await.succeeded().stdout;

    project.feed("publish -c examples/builds/brimful.yml builds - --type-field reason", &events).await.succeeded();
    let served = project.run("serve -c examples/builds/brimful.yml --until-empty --json").await;
    for reason in ["compiler-artifact", "compiler-message", "build-script-executed", "build-finished"] {
        let sent = events.lines().filter(|line| line.parse::<Value>().unwrap()["reason"] == reason).count();
        assert!(sent > 0 && served.stderr.matches(&format!("{reason}: ")).count() == sent, "{reason}: {served:#?}");
    }
    assert_eq!(served.json()["queues"][0]["dead"], json!(0));
}

#[tokio::test]
async fn every_settings_file_in_the_manual_is_valid() {
    let pages = repository().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain([repository().join("README.md")]).filter(|path| path.is_file());
    let pages: Vec<String> = pages.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let files: Vec<_> = pages.iter().flat_map(|page| page.split("```yaml\n").skip(1)).collect();
    assert!(files.len() >= 2);
    let (redis, fcm) = (brimful_testbed::Redis::start(), brimful_testbed::fcm::StandIn::start(Default::default()));
    for file in files {
        let file = file.split("```").next().unwrap().replace("https://fcm.googleapis.com", fcm.endpoint());
        assert!(!file.contains("\npush:") && !file.starts_with("push:") || file.contains(fcm.endpoint()), "{file}");
        let project = Project::with(&file).on_sqs();
        project.write("service-account.json", fcm.key());
        let mut check = project.command(crate::support::BINARY);
        check.arg("check").envs([("BRIMFUL_TOKEN", "token"), ("HOOK_SECRET", "whsec_c2VjcmV0")]);
        check.env("REDIS_URL", redis.url());
        check.env("KAFKA_URL", brimful_testbed::Kafka::shared().url());
        output_of(&mut check, b"").await.succeeded();
    }
}

#[tokio::test]
async fn the_once_page_s_calls_give_what_it_says() {
    let page = std::fs::read_to_string(repository().join("docs/once.md")).unwrap();
    let settings = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let project = Project::with(&format!("{settings}server: {{ listen: '127.0.0.1:0' }}"));
    let server = project.serve().await;
    let calls: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("curl http://127.0.0.1:7700")).collect();
    assert_eq!(calls.len(), 2);
    for (path, body) in calls.iter().map(|call| call.split_once(" -d ").unwrap()) {
        let reply = Reply::to(server.post(path, body.to_owned())).await;
        assert!(page.contains(&format!("answer `{}`", reply.text.trim())), "{reply:#?}");
    }
}

#[test]
fn the_readme_s_program_is_the_example_and_fits_in_25_lines() {
    let [readme, program] = ["README.md", "crates/brimful/examples/first.rs"]
        .map(|name| std::fs::read_to_string(repository().join(name)).unwrap());
    assert!(readme.contains(&program) && program.lines().count() <= 25);
}

#[tokio::test]
async fn the_handlers_in_python_and_node_acknowledge_retry_and_dead_letter() {
    use tokio::io::AsyncBufReadExt;
    let project = copy_of("examples/handlers");
    let mut node = project.command("node");
    let mut node =
        node.args(["examples/handlers/orders.js", "0"]).env("HOOK_SECRET", "whsec_c2VjcmV0").spawn().unwrap();
    let mut printed = tokio::io::BufReader::new(node.stdout.take().unwrap()).lines();
    let url = printed.next_line().await.unwrap().unwrap().replace("listening on ", "");
    let mut serve = project.command(crate::support::BINARY);
    serve.args(
        "serve -c examples/handlers/brimful.yml --publish orders=examples/handlers/orders.jsonl --until-empty --json"
            .split(' '),
    );
    let served = output_of(serve.env("ORDERS_URL", url).env("HOOK_SECRET", "whsec_c2VjcmV0"), b"").await;
    assert!(served.stderr.contains("refunded order 1"), "{served:#?}");
    assert_eq!(served.json()["queues"][0], json!({ "name": "orders", "acknowledged": 2, "retried": 1, "dead": 2 }));
}

#[tokio::test]
async fn the_shop_s_tour_shows_a_schedule_a_debounce_a_result_a_limit_and_a_priority() {
    let programs = std::path::Path::new(crate::support::BINARY).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let project = Project::empty();
    let mut tour = project.command("python3");
    let printed =
        output_of(tour.arg(repository().join("examples/shop/tour.py")).env("PATH", path), b"").await.succeeded().stdout;
    for words in [
        "Run by hand: the sales report is sent",
        "5 changes made 1 message: product 7 is indexed",
        "Acme's export has 3000 rows of 3000",
        "The files are acme-1.csv acme-2.csv globex-1.csv",
        "waited for its first: True",
    ] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    let (_, rest) = printed.split_once("was sent ahead of ").unwrap();
    assert!(rest.split(' ').next().unwrap().parse::<u32>().unwrap() > 1000, "{printed}");
}
