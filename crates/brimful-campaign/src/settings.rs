//! One server's settings file.

use serde_json::{Value, json};

use crate::{Broker, Plan};

/// The shared limits of the queue `jobs`. The rate is for a second.
pub(crate) const RATE: usize = 10;
pub(crate) const CONCURRENCY: usize = 4;
pub(crate) const CONCURRENCY_PER_KEY: usize = 1;

/// How much of the product a campaign uses at the moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// What the first release can do: the queue `events` with `http` routes, and the `once`.
    FirstRelease,
    Full,
    /// The schedule is removed, so that the queues can empty.
    Ending,
}

pub(crate) struct Settings {
    pub server: usize,
    pub port: u16,
    pub broker_url: String,
    /// Keeps the queues apart from those of other campaigns on the same broker.
    pub prefix: String,
    pub service_url: String,
    /// Each reload changes the queues' `concurrency`, so that they drain and start anew.
    pub reloads: usize,
}

impl Settings {
    pub fn to_json(&self, plan: &Plan, stage: Stage) -> Value {
        let keep = if plan.soak.is_some() { "60s" } else { "forever" };
        let room = json!({ "http": format!("{}/create", self.service_url), "lease": lease(plan), "keep": keep });
        let store = match plan.broker {
            _ if plan.is_planted => Some(format!("sqlite://store{}.db", self.server)),
            broker if broker.is_own() => None,
            _ => Some("sqlite://brimful.db".to_owned()),
        };
        let mut settings = json!({
            "broker": self.broker_url,
            "store": store,
            "server": { "listen": format!("127.0.0.1:{}", self.port) },
            "queues": { "events": self.events(plan, stage) },
            "once": { "room": room },
        });
        if stage != Stage::FirstRelease {
            settings["queues"]["jobs"] = self.jobs(plan);
        }
        if stage == Stage::Full {
            let name = if plan.is_planted { format!("tick{}", self.server) } else { "tick".to_owned() };
            let every = format!("{}ms", plan.millis_per_tick());
            settings["schedules"][name] =
                json!({ "every": every, "queue": "events", "type": "Tick", "key": "tick", "missed": "all" });
        }
        settings
    }

    fn queue(&self, plan: &Plan, name: &str, stage: Stage) -> Value {
        let mut queue = json!({
            "name": format!("{}-{name}", self.prefix),
            "lease": lease(plan),
            "concurrency": 64 + self.reloads % 2,
            "receive": { "wait": "2s", "max_backoff": "500ms" },
            "retry": { "attempts": 200, "backoff": "50ms", "max_backoff": "500ms" },
        });
        match plan.broker {
            Broker::Kafka | Broker::Rabbitmq | Broker::Sqs => queue["create"] = true.into(),
            Broker::Redis => queue["trim"] = true.into(),
            Broker::Postgres | Broker::Sqlite => {}
        }
        if plan.broker.is_own() && stage != Stage::FirstRelease {
            queue["keep_finished"] = "30s".into();
        }
        if plan.is_planted {
            queue["group"] = format!("group{}", self.server % 2).into();
        }
        queue
    }

    fn http(&self, path: &str) -> Value {
        json!({ "http": format!("{}/{path}", self.service_url), "headers": { "X-Server": self.server.to_string() } })
    }

    fn events(&self, plan: &Plan, stage: Stage) -> Value {
        let name = if plan.broker == Broker::Sqs { "events.fifo" } else { "events" };
        let mut queue = self.queue(plan, name, stage);
        queue["timeout"] = if plan.soak.is_some() { "60s" } else { "4s" }.into();
        queue["ordered"] = (!plan.is_planted && plan.broker.keeps_order(stage)).into();
        queue["routes"] = json!({ "One": self.http("handle"), "Many": self.http("handle") });
        queue["routes"]["Many"]["batch"] = json!({ "size": 20, "wait": "20ms" });
        if stage != Stage::FirstRelease {
            queue["routes"]["Work"] = json!({ "worker": true });
            queue["routes"]["Tick"] = self.http("tick");
        }
        if plan.is_planted {
            (queue["ack"], queue["retry"], queue["keep_finished"]) = ("before".into(), Value::Null, Value::Null);
        }
        queue
    }

    fn jobs(&self, plan: &Plan) -> Value {
        let mut queue = self.queue(plan, "jobs", Stage::Full);
        queue["timeout"] = "8s".into();
        queue["fair"] = plan.broker.is_own().into();
        queue["limits"] = json!({ "rate": format!("{RATE}/s"), "concurrency": CONCURRENCY, "concurrency_per_key": CONCURRENCY_PER_KEY });
        queue["routes"] = json!({ "Job": self.http("handle") });
        queue
    }
}

fn lease(plan: &Plan) -> String {
    format!("{:?}", plan.lease())
}
