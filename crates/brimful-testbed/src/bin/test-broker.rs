//! `test-broker kafka|redis|sqs`: starts that server for tests in another language, prints its URL, and serves until its
//! input ends.

use std::io;

use brimful_testbed::{Kafka, Redis, Sqs};

fn main() -> io::Result<()> {
    let serve = |url: &str| {
        println!("{url}");
        io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
    };
    match std::env::args().nth(1).as_deref() {
        Some("kafka") => serve(&Kafka::shared().url()),
        Some("redis") => serve(&Redis::start().url()),
        Some("sqs") => serve(Sqs::shared().endpoint()),
        _ => Err(io::Error::other("usage: test-broker kafka|redis|sqs")),
    }
}
