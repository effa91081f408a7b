//! The records of a queue's schedules. `scripts/schedule.lua` has the arguments.

use std::time::{Duration, SystemTime};

use brimful_broker::schedules::{ScheduleStore, StoredSchedule};
use brimful_broker::{Address, Outgoing, Result, async_trait};

use crate::backend::{Redis, wait_for_script};
use crate::packing::Packer;
use crate::queue::Queue;
use crate::scripts::{self, Call};
use crate::url::Kind;
use crate::{bullmq, codec};

fn call(queue: &Queue, action: &str, name: &str) -> Call {
    let mut call = queue.call_with_more(&scripts::SCHEDULE, [queue.side_key("schedules")]);
    call.arg(action).arg(name);
    call
}

#[async_trait]
impl ScheduleStore for Redis {
    async fn read_schedule(&self, address: &Address, name: &str) -> Result<StoredSchedule> {
        let queue = self.queue(address);
        let (record, microseconds) = self.run(&queue, &call(&queue, "read", name)).await?;
        Ok(StoredSchedule { record, now: SystemTime::UNIX_EPOCH + Duration::from_micros(microseconds) })
    }

    async fn advance_schedule(
        &self,
        address: &Address,
        name: &str,
        expected: Option<&str>,
        record: &str,
        messages: Vec<Outgoing>,
    ) -> Result<bool> {
        let (queue, mut packed) = (self.queue(address), Packer::default());
        packed.list(messages.len());
        for Outgoing { content, .. } in &messages {
            bullmq::check_name(&address.queue)?;
            codec::check(&queue, content)?;
            match queue.kind {
                Kind::Stream => packed.strings(&codec::fields(&queue, content).collect::<Vec<_>>()),
                Kind::List => packed.strings(&[&content.body]),
            };
        }
        let mut call = call(&queue, "advance", name);
        call.arg(expected.is_some()).arg(expected.unwrap_or_default()).arg(record);
        let has_advanced = self.run(&queue, call.arg(queue.is_indexed()).arg(&*packed.0)).await?;
        if let (true, Some(wait)) = (has_advanced, wait_for_script(&messages)) {
            self.expect_message(address, wait);
        }
        Ok(has_advanced)
    }
}
