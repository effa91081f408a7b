//! SQS: the emulator, or with `BRIMFUL_SQS_ACCOUNT=1` the account that the standard AWS settings name.

use aws_config::BehaviorVersion;
use brimful_conformance::{Expectations, Fixture};

pub fn standard() -> Fixture {
    fixture("").expecting(Expectations { release_is_not_an_attempt: false, ..expectations() })
}

pub fn fifo() -> Fixture {
    fixture(".fifo").expecting(expectations())
}

fn expectations() -> Expectations {
    Expectations {
        delivers_in_publish_order: false,
        full_size_binary_bodies: false,
        honours_max_bytes: false,
        stop_ends_receive: false,
        refuses_stale_acks: false,
        ..Expectations::default()
    }
}

fn fixture(suffix: &'static str) -> Fixture {
    let prefix = format!("brimful-conformance-{:08x}-", fastrand::u32(..));
    let fixture = if std::env::var_os("BRIMFUL_SQS_ACCOUNT").is_some() {
        let cleanup = DeletesQueues(prefix.clone());
        Fixture::new(async move || {
            let _kept_until_the_case_ends = &cleanup;
            brimful::connect("sqs://").await
        })
    } else {
        let endpoint = brimful_testbed::Sqs::shared().endpoint();
        Fixture::from_backend(async move || Ok(brimful_sqs::Sqs::on_emulator(endpoint)))
    };
    fixture.with_queue(move |broker, name| broker.queue(format!("{prefix}{name}{suffix}")).with_create(true))
}

/// When dropped, deletes the queues whose names start with this prefix.
struct DeletesQueues(String);

impl Drop for DeletesQueues {
    fn drop(&mut self) {
        let delete = async {
            let client = aws_sdk_sqs::Client::new(&aws_config::load_defaults(BehaviorVersion::latest()).await);
            for url in client.list_queues().queue_name_prefix(&self.0).send().await?.queue_urls() {
                client.delete_queue().queue_url(url).send().await?;
            }
            Ok::<_, aws_sdk_sqs::Error>(())
        };
        // This thread is inside a runtime, where it may not block on another.
        let deleted = std::thread::scope(|scope| {
            scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(delete).map_err(Box::new)).join()
        });
        if !matches!(deleted, Ok(Ok(()))) {
            eprintln!("could not delete the queues {}*: {deleted:?}", self.0);
        }
    }
}
