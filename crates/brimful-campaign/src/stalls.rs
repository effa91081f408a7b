//! Notices when the machine itself stands still, which can outlast a lease as well as any fault that we inflict.

use std::io::{Result, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::checker::ACKNOWLEDGING;
use crate::history::Recorder;

const PAUSE: Duration = Duration::from_millis(100);

/// It times a sync of its own on the brokers' disk, so nothing that a server does or fails to do can count as a stall.
pub(crate) async fn watch(recorder: Arc<Recorder>) -> Result<()> {
    let mut file = tempfile::tempfile_in(crate::stage::DISK)?;
    loop {
        let began = recorder.now();
        tokio::time::sleep(PAUSE).await;
        file = tokio::task::spawn_blocking(move || file.write_all(b".").and(file.sync_all()).and(Ok(file))).await??;
        if recorder.now() - began > ACKNOWLEDGING {
            recorder.history.lock().stalls.push(began..recorder.now());
        }
    }
}
