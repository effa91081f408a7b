//! RabbitMQ: the two kinds of queue that `create` makes.

use brimful_conformance::{Expectations, Fixture};
use brimful_testbed::RabbitMq;

pub fn fixture(has_single_active_consumer: bool) -> Fixture {
    let url = RabbitMq::shared().url();
    Fixture::new(async move || brimful::connect(&url).await)
        .with_queue(move |broker, name| {
            broker.queue(name).with_create(true).with_single_active_consumer(has_single_active_consumer)
        })
        .expecting(Expectations {
            // RabbitMQ pushes messages one by one, and does not say whether more will follow.
            receive_takes_all_ready: false,
            // It takes back what a channel holds as soon as that closes.
            lease_outlives_consumer: false,
            ..Expectations::default()
        })
}
