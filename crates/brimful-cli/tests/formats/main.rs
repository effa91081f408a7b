//! Stored formats across versions: saved storage opens, and the last release's binary works beside today's.

mod contents;
mod fixture;
mod later_contents;
mod migrations;
mod postgres_scheduling;
mod postgres_tracking;
mod redis_scheduling;
mod redis_tracking;
mod saved;
mod side_by_side;
mod sqlite_scheduling;
mod sqlite_tracking;
#[expect(dead_code, unused_imports, unused_macros, reason = "the tests in `cli` use the rest")]
#[path = "../cli/support/mod.rs"]
mod support;

/// Makes a module of each listed function, with a test for each listed kind of storage.
macro_rules! test_on {
    ($($case:ident: [$($storage:ident),+],)+) => {$(
        mod $case {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $storage() {
                super::$case(crate::fixture::Storage::$storage).await;
            }
        )+}
    )+};
}
use test_on;
