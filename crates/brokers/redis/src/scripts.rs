//! The Lua scripts, and calls to them.

use std::sync::LazyLock;

use brimful_broker::format::Format;
use redis::{Arg, Cmd, ToRedisArgs, cmd};

use crate::format;

/// The most words in one command. ElastiCache Serverless refuses more.
const MAX_ARGUMENTS: usize = 3999;

pub(crate) struct Script {
    source: String,
    hash: String,
}

impl Script {
    /// `body` runs after the code that checks and migrates `format`, and the code that reads the clock.
    pub fn new(format: Format<'_>, body: &str) -> Self {
        let source = format::lua(format) + include_str!("scripts/clock.lua") + body;
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }
}

macro_rules! scripts {
    ($($name:ident = $format:ident, [$($file:literal),+];)*) => {$(
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(format::$format, concat!($(include_str!(concat!("scripts/", $file, ".lua"))),+))
        });
    )*};
}

// Each script is these files, one after another. `.ci/run` reads the lists too.
scripts! {
    ACK_BATCH = QUEUES, ["prelude", "batches", "ack_batch"];
    ACT = QUEUES, [
        "prelude", "backlog", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "tracking/skipped",
        "tracking/index", "tracking/finished", "subqueues/layout", "subqueues/turns", "subqueues/order",
        "subqueues/labels", "subqueues/items", "tracking/find", "tracking/describe", "tracking/remove", "tracking/act"
    ];
    BROADCAST = QUEUES, [
        "prelude", "codec", "subqueues/buffers", "tracking/layout", "tracking/index", "due", "add_due", "broadcast"
    ];
    DEAD = QUEUES, ["prelude", "tracking/layout", "dead"];
    DELAY = QUEUES, ["prelude", "delay"];
    GROUP = QUEUES, ["prelude", "subqueues/buffers", "tracking/layout", "subqueues/layout", "group"];
    HAND_OVER = QUEUES, [
        "prelude", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "verdicts",
        "subqueues/layout", "subqueues/turns", "subqueues/order", "subqueues/labels", "subqueues/items", "hand_over"
    ];
    KEEP = QUEUES, [
        "prelude", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "tracking/index",
        "tracking/finished", "tracking/keep"
    ];
    MARK = QUEUES, [
        "prelude", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "verdicts", "subqueues/layout",
        "tracking/mark"
    ];
    PASS_SKIPPED = QUEUES, ["prelude", "codec", "tracking/layout", "tracking/skipped", "tracking/pass_skipped"];
    PERMITS = STORE, ["permits"];
    PUBLISH_HIGH = QUEUES, ["prelude", "publish_high"];
    PUBLISH_TRACKED = QUEUES, [
        "prelude", "backlog", "codec", "subqueues/buffers", "tracking/layout", "tracking/index", "tracking/groups",
        "tracking/publish"
    ];
    PURGE = QUEUES, [
        "prelude", "backlog", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "tracking/skipped",
        "tracking/index", "tracking/finished", "subqueues/layout", "subqueues/turns", "subqueues/order",
        "subqueues/labels", "subqueues/items", "tracking/find", "tracking/remove", "tracking/walk", "tracking/purge"
    ];
    RECEIVE_LIST = QUEUES, ["prelude", "batches", "due", "lease", "receive_list"];
    RECEIVE_STREAM = QUEUES, [
        "prelude", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "tracking/skipped",
        "tracking/index", "due", "add_due", "lease", "subqueues/layout", "subqueues/turns", "subqueues/order",
        "subqueues/labels", "subqueues/items", "subqueues/members", "subqueues/settings", "subqueues/sort",
        "subqueues/take", "reclaim", "receive_stream"
    ];
    REPORTS = STORE, ["reports"];
    SCAN = QUEUES, [
        "prelude", "backlog", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "tracking/skipped",
        "tracking/index", "tracking/finished", "subqueues/layout", "subqueues/turns", "subqueues/order",
        "subqueues/labels", "tracking/find", "tracking/describe", "tracking/walk", "tracking/scan"
    ];
    SCHEDULE = QUEUES, ["prelude", "codec", "subqueues/buffers", "tracking/layout", "tracking/index", "schedule"];
    SETTLE = QUEUES, [
        "prelude", "batches", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "tracking/index",
        "tracking/finished", "verdicts", "settle"
    ];
    SETTLE_SORTED = QUEUES, [
        "prelude", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "tracking/index",
        "tracking/finished", "verdicts", "subqueues/layout", "subqueues/turns", "subqueues/order", "subqueues/labels",
        "subqueues/items", "subqueues/members", "settle_sorted"
    ];
    STATS = QUEUES, [
        "prelude", "backlog", "batches", "codec", "subqueues/buffers", "tracking/layout", "tracking/skipped",
        "subqueues/layout", "subqueues/members", "stats"
    ];
    STORE = STORE, ["store"];
    TIDY = QUEUES, [
        "prelude", "backlog", "codec", "subqueues/buffers", "tracking/layout", "tracking/cancelled", "tracking/skipped",
        "tracking/index", "tracking/finished", "subqueues/layout", "subqueues/turns", "subqueues/order",
        "subqueues/labels", "subqueues/items", "tracking/find", "tracking/remove", "tracking/groups", "tracking/tidy"
    ];
}

pub(crate) struct Call {
    script: &'static Script,
    pub command: Cmd,
}

impl Call {
    pub fn new(script: &'static Script, keys: &[String]) -> Self {
        let mut command = cmd("EVALSHA");
        command.arg(&script.hash).arg(keys.len()).arg(keys);
        Self { script, command }
    }

    pub fn arg(&mut self, argument: impl ToRedisArgs) -> &mut Self {
        self.command.arg(argument);
        self
    }

    pub fn has_room_for(&self, arguments: usize) -> bool {
        self.command.args_iter().len() + arguments <= MAX_ARGUMENTS
    }

    /// The same call with the script's text, for a server that does not have the script yet. The server then caches it.
    pub fn with_source(&self) -> Cmd {
        let mut command = cmd("EVAL");
        command.arg(&self.script.source);
        // Skip `EVALSHA` and the hash.
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }
}
