//! The versions of what is stored in Redis, and their migrations. `scripts/format.lua` checks and applies them.
//!
//! A step is the body of a Lua function. It gets the key of the meta hash as `meta`, can read `KEYS` and `ARGV`, and
//! runs in the first script that finds older storage. When you write one:
//!
//! - It only converts what is stored. New storage starts at the latest version, and runs no step.
//! - It runs once for a queue, so it must convert the side keys of every group.
//! - Redis has no rollback, so it must do whatever can fail before its first write.
//! - A backfill returns how many items it changed. The call is repeated until that is 0, and only then does its work.
//! - A stream's new entries are read without a script. So a breaking step must also rename each of the stream's
//!   groups, or the first release keeps receiving them.

use std::fmt::Write;

use brimful_broker::format::{Format, Step, StepKind, StoredVersion};

/// A queue's side keys. Redis creates a key on its first write, so the steps have nothing to do. Version 2 adds the
/// subqueues, and version 3 tracking and schedules.
pub(crate) const QUEUES: Format<'static> =
    Format { name: "queues", steps: &[Step::additive(""), Step::additive(""), Step::additive("")] };
/// The records of one name in the store.
pub(crate) const STORE: Format<'static> = Format { name: "store", steps: &[Step::additive("")] };

/// The code of a script's error when the storage needs a newer release.
pub(crate) const NEWER_FORMAT: &str = "BRIMFULFORMAT";
/// The code of a script's error when it ran one round of a backfill in place of its work.
pub(crate) const MIGRATING: &str = "BRIMFULMIGRATING";

/// The Lua that starts every script on this format.
pub(crate) fn lua(format: Format<'_>) -> String {
    let (mut stored, mut steps) = (StoredVersion::default(), String::new());
    for step in format.steps {
        stored = stored.after(step);
        let (oldest, is_backfill) = (stored.oldest_compatible, step.kind == StepKind::Backfill);
        let run = format!("function(meta)\n{}\nend", step.script);
        let _ = writeln!(steps, "{{ oldest_compatible = {oldest}, is_backfill = {is_backfill}, run = {run} }},");
    }
    let StoredVersion { version, oldest_compatible } = stored;
    // `steps` is a function so that a script on current storage does not build the table.
    format!(
        "local VERSION, OLDEST_COMPATIBLE = {version}, {oldest_compatible}\n\
         local function steps() return {{\n{steps}}} end\n{}",
        include_str!("scripts/format.lua")
    )
}

#[cfg(test)]
mod tests;
