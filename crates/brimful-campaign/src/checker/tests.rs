use std::time::Duration;

use super::Checker;
use crate::Broker;
use crate::findings::Findings;
use crate::history::{Cancel, Fault, History, IdHash, Kind, Message, Run, Span};
use crate::settings::{CONCURRENCY, RATE};

fn span(start: u64, end: u64) -> Span {
    Duration::from_secs(start)..Duration::from_secs(end)
}

fn run(server: usize, span: Span) -> Run {
    Run { server, id: IdHash(0), span, has_succeeded: true }
}

fn message(kind: Kind, runs: impl Into<Vec<Run>>) -> Message {
    Message { accepted: Some(span(0, 0)), runs: runs.into(), ..Message::new(kind) }
}

fn check(history: History) -> Findings {
    Checker { history: &history, lease: Duration::from_secs(3), broker: Broker::Sqlite }.check()
}

fn check_messages(messages: impl IntoIterator<Item = Message>) -> Findings {
    check(History { messages: Vec::from_iter(messages), ..History::default() })
}

#[test]
fn only_a_fault_near_the_first_run_and_on_its_server_explains_a_repeat() {
    let messages = || vec![message(Kind::Unordered, [run(0, span(20, 20)), run(1, span(25, 25))])];
    for (server, at, unexplained) in [(0, 20, 0), (1, 20, 1), (0, 10, 1), (0, 30, 1)] {
        let faults = vec![Fault { name: "kill", span: span(at, at + 1), disturbs: server..server + 1 }];
        let findings = check(History { messages: messages(), faults, ..History::default() });
        assert_eq!(findings.unexplained_duplicates.len(), unexplained);
    }
    for (at, unexplained) in [(20, 0), (10, 1)] {
        let findings = check(History { messages: messages(), stalls: vec![span(at, at + 3)], ..History::default() });
        assert_eq!(findings.unexplained_duplicates.len(), unexplained);
    }
}

#[test]
fn a_fault_while_a_job_waits_explains_a_repeat_only_where_deferring_copies_it() {
    let (job, event) = (Kind::Limited { key: 0 }, Kind::Ordered { key: 0 });
    for (broker, kind, at, unexplained) in [
        (Broker::Rabbitmq, job, 10, 0),
        (Broker::Rabbitmq, job, 30, 1),
        (Broker::Rabbitmq, event, 10, 1),
        (Broker::Kafka, job, 10, 1),
    ] {
        let messages = vec![message(kind, [run(0, span(20, 20)), run(1, span(25, 25))])];
        let faults = vec![Fault { name: "kill", span: span(at, at + 1), disturbs: 2..3 }];
        let history = &History { messages, faults, ..History::default() };
        let findings = Checker { history, lease: Duration::from_secs(3), broker }.check();
        assert_eq!(findings.unexplained_duplicates.len(), unexplained);
    }
}

#[test]
fn an_absorbed_job_is_owed_a_run_that_starts_after_it() {
    for (published_at, lost) in [(4, 0), (6, 1)] {
        let kind = Kind::Unique { key: 7 };
        let absorbed = Message { accepted: Some(span(published_at, published_at)), ..Message::new(kind) };
        assert_eq!(check_messages([message(kind, [run(0, span(5, 8))]), absorbed]).lost.len(), lost);
    }
}

#[test]
fn each_limit_may_be_reached_and_not_passed() {
    let job = |key, span| message(Kind::Limited { key }, [run(0, span)]);
    let exceeded = |jobs: Vec<Message>| check_messages(jobs).exceeded_limits.len();
    let at_once = |count| (0..count).map(|key| job(key, span(1, 2))).collect();
    assert_eq!([exceeded(at_once(CONCURRENCY)), exceeded(at_once(CONCURRENCY + 1))], [0, 1]);
    let of_one_key = |second_start| vec![job(0, span(1, 3)), job(0, span(second_start, 4))];
    assert_eq!([exceeded(of_one_key(3)), exceeded(of_one_key(2))], [0, 1]);
    let at_rate = |rate: usize| {
        let starts = (0..rate * 20).map(|number| Duration::from_secs_f64(number as f64 / rate as f64));
        starts.map(|start| job(0, start..start)).collect()
    };
    assert_eq!(exceeded(at_rate(RATE)), 0);
    assert!(exceeded(at_rate(RATE * 6 / 5)) > 0);
}

#[test]
fn a_run_may_outlast_its_cancel_by_two_seconds() {
    for (end, ignored) in [(7, 0), (8, 1)] {
        let cancel = Some(Box::new(Cancel { id: IdHash(0), span: span(4, 5) }));
        let findings = check_messages([Message { cancel, ..message(Kind::Long, [run(0, span(1, end))]) }]);
        assert_eq!(findings.ignored_cancels.len(), ignored);
    }
}

#[test]
fn each_tick_that_is_due_makes_one_message() {
    let ticks = [(1, [IdHash(0)].into()), (3, [IdHash(1), IdHash(2)].into())].into();
    let findings = check(History { ticks, due_ticks: vec![1, 2, 3], ..History::default() });
    assert_eq!([findings.missed_ticks.len(), findings.doubled_ticks.len()], [1, 1]);
}
