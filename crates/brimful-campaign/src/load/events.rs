//! The bulk of the load: a steady stream of keyed messages, for single and batch handlers and for workers.

use std::time::Duration;

use serde_json::json;

use super::Load;
use crate::fixture::SERVERS;
use crate::history::Kind;
use crate::settings::Stage;
use crate::{Broker, faults};

/// Messages take these keys in turn.
const KEYS: usize = 2000;
/// In a soak, all keys are replaced once each has had this many messages.
const SOAK_MESSAGES_PER_KEY: usize = 2;
const ROUNDS_PER_SECOND: usize = 20;
/// The publisher waits while the handlers are this many rounds behind.
const MOST_ROUNDS_AHEAD: usize = 200;
/// The publisher skips fewer than this many rounds in a row, since the handlers never catch up if messages are lost.
const MOST_SKIPPED_ROUNDS: usize = 10;
/// The publisher moves to another server after about this many rounds, and after any failure.
const ROUNDS_PER_SERVER: u8 = 10;
/// Messages a second in a soak.
const SOAK_RATE: usize = 500;
/// The SQS emulator is too slow for the usual rate.
const SQS_SOAK_RATE: usize = 25;
/// One message in this many goes to a worker, has a high priority, or has a low one. None divides `KEYS`, so each key gets some.
const WORK_ONE_IN: usize = 47;
const HIGH_ONE_IN: usize = 13;
const LOW_ONE_IN: usize = 17;

impl Load {
    pub(super) async fn publish_events(&self) {
        let plan = &self.plan;
        let (min_messages, rate) = match plan.soak {
            Some(_) => (0, if plan.broker == Broker::Sqs { SQS_SOAK_RATE } else { SOAK_RATE }),
            None => (plan.messages, plan.messages / (plan.faults.max(1) * faults::SECONDS_PER_FAULT)),
        };
        let per_round = rate.div_ceil(ROUNDS_PER_SECOND).clamp(1, KEYS);
        let key = |position: usize| {
            let generation = plan.soak.map_or(0, |_| position / (KEYS * SOAK_MESSAGES_PER_KEY));
            generation * KEYS + position % KEYS
        };
        let (mut sent, mut accepted, mut server, mut waited) = (0, 0, 0, 0);
        let mut rounds = tokio::time::interval(Duration::from_secs(1) / ROUNDS_PER_SECOND as u32);
        while accepted < min_messages || !self.is_finishing() {
            rounds.tick().await;
            waited += 1;
            if accepted > self.recorder.history.lock().handled_events + per_round * MOST_ROUNDS_AHEAD
                && waited < MOST_SKIPPED_ROUNDS
            {
                continue;
            }
            let stage = self.full_since.get().map_or(Stage::FirstRelease, |_| Stage::Full);
            let kind = |key| if plan.broker.keeps_order(stage) { Kind::Ordered { key } } else { Kind::Unordered };
            let numbers = self.recorder.add_messages((sent..sent + per_round).map(key).map(kind));
            let entry = |number: usize| {
                let mut entry = json!({ "key": key(sent).to_string(), "body": number });
                entry["type"] = match sent {
                    _ if stage == Stage::Full && sent.is_multiple_of(WORK_ONE_IN) => "Work",
                    _ if sent.is_multiple_of(4) => "One",
                    _ => "Many",
                }
                .into();
                for (priority, one_in) in [("high", HIGH_ONE_IN), ("low", LOW_ONE_IN)] {
                    if stage == Stage::Full && plan.broker.is_own() && sent.is_multiple_of(one_in) {
                        entry["priority"] = priority.into();
                    }
                }
                sent += 1;
                entry
            };
            let ids = self.publish(server, "events", numbers, entry).await;
            if ids.is_empty() || fastrand::u8(..ROUNDS_PER_SERVER) == 0 {
                server = (server + 1) % SERVERS;
            }
            (accepted, waited) = (accepted + ids.len(), 0);
        }
    }
}
