//! Reads the file again for a running server, and compares it with what the server started from.

use std::collections::HashMap;

use super::file::{self, File};
use super::{QueueSettings, Settings, or_default};
use crate::error::UsageError;

impl Settings {
    /// The file's settings today, and the keys that have changed but need a restart. Those keep their values from `self`.
    pub fn reread(&self) -> Result<(Self, Vec<&'static str>), UsageError> {
        let path = self.path.as_deref();
        let refuse = |problem: &str| Err(UsageError(format!("{} {problem}", or_default(path).display())));
        // A pipe would block, or read as empty.
        if or_default(path).metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return refuse("is not a file, so it cannot be read again; restart the server");
        }
        let new = Self::load(path)?;
        // A file is empty for a moment while it is rewritten in place.
        if new.written == File::default() && self.written != File::default() {
            return refuse("is empty; to remove every queue, write `queues: {}`");
        }

        let holds_pushes = self.push.is_some() && self.store.is_none();
        let differences = [
            ("server.listen", new.listen != self.listen),
            ("server.probe_listen", new.probe_listen != self.probe_listen),
            ("server.token", new.token != self.token),
            ("store", new.store.as_ref().map(|url| &url.value) != self.store.as_ref().map(|url| &url.value)),
            ("push", new.written.push != self.written.push),
            ("broker", holds_pushes && new.broker.value != self.broker.value),
        ];
        let restart_keys: Vec<_> =
            differences.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect();
        if restart_keys.is_empty() {
            return Ok((new, restart_keys));
        }
        let File { server, store, push, broker, .. } = self.written.clone();
        let tokens = new.written.server.as_ref().and_then(|server| server.tokens.clone());
        let server = Some(file::Server { tokens, ..server.unwrap_or_default() });
        let broker = if holds_pushes { broker } else { new.written.broker };
        let kept = Self::from_file(File { server, store, push, broker, ..new.written }, new.path.as_deref());
        // The file is valid as it stands, so it fails only if it depends on one of those keys.
        let needs_restart =
            |_| UsageError(format!("these settings need a restart, for `{}`", restart_keys.join("`, `")));
        let kept = kept.map_err(needs_restart)?;
        Ok((Self { warnings: new.warnings, ..kept }, restart_keys))
    }

    /// The queues that both have, with other keys or on another broker. A process's environment does not change, so
    /// it is enough to compare the keys as they were written.
    pub fn changed_queues<'a>(&'a self, before: &Self) -> Vec<&'a str> {
        let (ours, theirs) = (self.written_queues(), before.written_queues());
        let changed = self.queues.iter().filter(|(name, queue)| {
            let has_moved = |old: &QueueSettings| old.broker.value != queue.broker.value;
            before.queues.get(*name).is_some_and(|old| has_moved(old) || ours[name.as_str()] != theirs[name.as_str()])
        });
        changed.map(|(name, _)| name.as_str()).collect()
    }

    /// Whether both have this schedule with the same keys, on the same default broker.
    pub fn has_same_schedule(&self, before: &Self, name: &str) -> bool {
        let written = |settings: &Self| {
            let mut entries = settings.written.schedules.iter().flat_map(|schedules| &schedules.0);
            entries.find(|(key, _)| key.value == name).map(|(_, schedule)| schedule.clone())
        };
        written(self) == written(before) && self.broker.value == before.broker.value
    }

    fn written_queues(&self) -> HashMap<&str, &Option<file::Queue>> {
        let entries = self.written.queues.iter().flat_map(|queues| &queues.0);
        entries.map(|(name, queue)| (name.value.as_str(), queue)).collect()
    }
}
