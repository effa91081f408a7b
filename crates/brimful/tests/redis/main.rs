//! Tests of what is particular to Redis, on real servers. The conformance suite has the rest.

#![cfg(feature = "redis")]

/// Makes each case a test on a stream and a test on a list.
macro_rules! on_both_kinds {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn stream() {
                crate::support::in_time("the case", super::$case(crate::support::Kind::Stream)).await;
            }

            #[tokio::test]
            async fn list() {
                crate::support::in_time("the case", super::$case(crate::support::Kind::List)).await;
            }
        }
    )*};
}

mod access;
mod bullmq;
mod entries;
mod errors;
mod formats;
mod groups;
mod hosted;
mod idle_poll;
mod large_messages;
mod lists;
mod outages;
mod pressure;
mod removals;
mod scheduling;
mod support;
mod topologies;
mod tracking;
mod trimming;
