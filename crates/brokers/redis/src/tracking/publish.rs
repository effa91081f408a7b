//! Publishes through `scripts/tracking/publish.lua`, which indexes messages by key and absorbs duplicates.

use brimful_broker::limits::BYTES_PER_CALL;
use brimful_broker::tracking::Published;
use brimful_broker::{Outgoing, Result};
use redis::Value;

use crate::backend::Redis;
use crate::codec;
use crate::errors::unexpected_reply;
use crate::packing::Packer;
use crate::queue::Queue;
use crate::scripts::{self, Call};
use crate::values::{millis, parse};

/// The most messages in one script, so that other clients of Redis do not wait long.
const PER_CALL: usize = 500;

impl Redis {
    /// Without `absorbs`, a unique key is a header like any other.
    pub(crate) async fn publish_tracked(
        &self,
        queue: &Queue,
        messages: &[Outgoing],
        absorbs: bool,
    ) -> Vec<Result<Published>> {
        let checks: Vec<_> = messages.iter().map(|message| codec::check(queue, &message.content)).collect();
        let valid: Vec<_> = messages.iter().zip(&checks).filter(|(_, check)| check.is_ok()).map(|(it, _)| it).collect();
        let mut results = Vec::with_capacity(valid.len());
        while results.len() < valid.len() {
            match self.publish_first(queue, &valid[results.len()..], absorbs).await {
                Ok(published) => results.extend(published.into_iter().map(Ok)),
                // Each later call would only wait out the same timeout.
                Err(error) => results.resize(valid.len(), Err(error)),
            }
        }
        let mut results = results.into_iter();
        checks.into_iter().filter_map(|check| check.err().map(Err).or_else(|| results.next())).collect()
    }

    /// Publishes as many of the first messages as one call takes, which is at least one.
    async fn publish_first(&self, queue: &Queue, messages: &[&Outgoing], absorbs: bool) -> Result<Vec<Published>> {
        let mut bytes = 0;
        let fits = |message: &&&Outgoing| {
            let has_room = bytes < BYTES_PER_CALL;
            bytes += message.content.size();
            has_room
        };
        let (count, mut packed) = (messages.iter().take(PER_CALL).take_while(fits).count(), Packer::default());
        packed.list(count);
        for Outgoing { content, delay, .. } in &messages[..count] {
            let unique_key = content.unique_key().filter(|_| absorbs);
            packed.list(2 + usize::from(unique_key.is_some())).string(millis(*delay).to_string());
            packed.strings(&codec::fields(queue, content).collect::<Vec<_>>());
            if let Some(unique_key) = unique_key {
                packed.string(unique_key);
            }
        }
        let add_arguments = |call: &mut Call| _ = call.arg(&queue.id_prefix).arg(queue.is_indexed()).arg(&*packed.0);
        let replies: Vec<Value> = parse(self.run_with_groups(queue, &scripts::PUBLISH_TRACKED, add_arguments).await?)?;
        if !(1..=count).contains(&replies.len()) {
            return Err(unexpected_reply("a publish"));
        }
        let read = |reply| {
            let (member, is_duplicate): (String, bool) = parse(reply)?;
            let id = format!("{}{member}", queue.id_prefix);
            Ok(if is_duplicate { Published::absorbed_by(id) } else { Published::stored(id) })
        };
        replies.into_iter().map(read).collect()
    }
}
