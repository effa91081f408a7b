//! The limits that hold on every broker.

use std::time::Duration;

use crate::error::{Error, Result};

/// The largest body that can be published.
pub const MAX_BODY_BYTES: usize = 1024 * 1024;
/// The most headers that a message may have.
pub const MAX_HEADERS: usize = 64;
/// The longest value of a header.
pub const MAX_HEADER_VALUE_BYTES: usize = 8 * 1024;
/// The longest name of a queue, a group, a consumer or a header, and the longest type or key.
pub const MAX_NAME_BYTES: usize = 256;
/// The longest reason that a dead letter keeps.
pub const MAX_REASON_BYTES: usize = 4 * 1024;
/// The most of a handler's result that is kept.
pub const MAX_RESULT_BYTES: usize = 256 * 1024;
/// The longest report of progress, as JSON.
pub const MAX_PROGRESS_BYTES: usize = 4 * 1024;
/// The longest delay or timeout: ten years. A longer one would risk overflowing a clock.
pub const MAX_DURATION: Duration = Duration::from_secs(3650 * 24 * 3600);
/// The shortest lease. A shorter one could not be renewed in time.
pub const MIN_LEASE: Duration = Duration::from_millis(100);
/// The size at which one receive, one batch or one page of dead letters is cut off.
pub const BYTES_PER_CALL: usize = 8 * 1024 * 1024;
/// How long the engine waits for the answer to a call, beyond the wait of a long poll.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Checks the name of a queue, a group or a consumer. `what` says which, for the error.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.chars().any(char::is_control) {
        return Err(Error::settings(format!(
            "a {what} name must be 1 to {MAX_NAME_BYTES} bytes long, with no control characters"
        )));
    }
    Ok(())
}
