//! Calls the scripts that look into every group of a stream, as `scripts/tracking/groups.lua` describes.

use brimful_broker::Result;
use redis::Value;

use crate::backend::Redis;
use crate::packing::Packer;
use crate::queue::Queue;
use crate::scripts::{Call, Script};

/// In the order that the script names them.
const KEYS_PER_GROUP: [&str; 10] = [
    "records",
    "loans",
    "lent",
    "dead",
    "cancelled",
    "skipped",
    "skipped-delayed",
    "finished",
    "consumers",
    "sorted-early",
];
/// The keys of this many groups fit in one call.
const MAX_GROUPS: usize = 350;

impl Redis {
    /// Tries with the queue's own group, and once more if the script needs others. Gives the script's own result.
    pub(super) async fn run_with_groups(
        &self,
        queue: &Queue,
        script: &'static Script,
        add_arguments: impl Fn(&mut Call),
    ) -> Result<Value> {
        let (mut groups, mut would_try_again) = (vec![queue.address.group.to_string()], true);
        loop {
            let keys = groups.iter().flat_map(|group| KEYS_PER_GROUP.map(|part| queue.group_key(part, group)));
            let mut call = queue.call_with_more(script, keys);
            add_arguments(&mut call);
            call.arg(&*Packer::default().strings(&groups).0).arg(would_try_again);
            let (wanted, result): (Vec<Vec<u8>>, Value) = self.run(queue, &call).await?;
            if wanted.is_empty() || !std::mem::take(&mut would_try_again) {
                return Ok(result);
            }
            groups = wanted.into_iter().filter_map(|name| String::from_utf8(name).ok()).take(MAX_GROUPS).collect();
        }
    }
}
