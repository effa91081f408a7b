//! For tests that wait on another process.

use std::time::Duration;

/// Only a test that hangs comes near it, even on a busy machine.
const LONGEST: Duration = Duration::from_secs(360);

pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(LONGEST, future).await.unwrap_or_else(|_| panic!("timed out: {what}"))
}

/// For what happens without being announced.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    in_time(what, waiting).await;
}
