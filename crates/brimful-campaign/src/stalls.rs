//! Records the times when the whole machine stalls. A stall can end a lease, just as an injected fault can.

use std::io::{Result, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::history::Recorder;

const PAUSE: Duration = Duration::from_millis(100);

/// Times a sleep and a sync on the brokers' disk. Neither involves a server, so a server's bug cannot pass for a stall.
pub(crate) async fn watch(recorder: Arc<Recorder>, lease: Duration) -> Result<()> {
    let mut file = tempfile::tempfile_in(crate::fixture::DISK_FOLDER)?;
    loop {
        let began = recorder.now();
        tokio::time::sleep(PAUSE).await;
        file = tokio::task::spawn_blocking(move || file.write_all(b".").and(file.sync_all()).and(Ok(file))).await??;
        // A lease is renewed when half of it is left, so a shorter stall cannot end it.
        if recorder.now() - began > lease / 2 {
            recorder.history.lock().stalls.push(began..recorder.now());
        }
    }
}
