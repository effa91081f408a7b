//! The scenarios: their contenders, their ratios and the targets.

mod brokers;
mod features;

use brimful_bench_common::measure::Sample;
use clap::builder::PossibleValuesParser;

use self::brokers::{embedded, kafka, postgres, rabbitmq, redis, sqs};
use self::features::{http_route, idle_queues, once_crowd, push, scheduling, tracking, workers};
use crate::contenders::Contender;

pub struct Scenario {
    pub name: &'static str,
    pub contenders: Vec<(&'static str, Contender)>,
    pub ratios: Vec<Ratio>,
}

pub struct Ratio {
    pub name: &'static str,
    pub target: Target,
    /// The contenders that it needs.
    pub between: Vec<&'static str>,
    /// Computes the ratio from those contenders' medians, in the same order.
    pub of: fn(&[Sample]) -> f64,
    /// A target for the first contender's peak memory, as a share of the second's.
    pub memory_target: Option<Target>,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

impl Ratio {
    /// Brimful's speed as a multiple of another contender's.
    fn against(other: &'static str, name: &'static str, at_least: f64) -> Self {
        let (target, between) = (Target::AtLeast(at_least), vec!["brimful", other]);
        Self { name, target, between, of: |both| speed_ratio(both[0], both[1]), memory_target: None }
    }

    fn without_target(other: &'static str, name: &'static str) -> Self {
        Self { target: Target::None, ..Self::against(other, name, 0.0) }
    }
}

impl Scenario {
    /// Keeps the ratios that were named, and the contenders that those need. No names means all.
    pub fn narrowed_to(mut self, names: &[String]) -> Option<Self> {
        let is_named = |name: &str| names.is_empty() || names.iter().any(|named| named == name);
        let without_broker = |name: &'static str| name.split_once(':').map_or(name, |(ratio, _)| ratio);
        self.ratios.retain(|ratio| [self.name, ratio.name, without_broker(ratio.name)].into_iter().any(is_named));
        self.contenders.retain(|(name, _)| self.ratios.iter().any(|ratio| ratio.between.contains(name)));
        (!self.ratios.is_empty()).then_some(self)
    }

    /// A scenario that is bound by waits, and not by the processor, is long and varies little, and one with a slow load
    /// is long too. Each gets fewer rounds.
    pub fn rounds(&self, asked: usize) -> usize {
        match self.name {
            "push-latency" => 1,
            "auto" | "idle-queues" | "kafka-skew" | "lookup-backlog" | "python-worker" | "skew" | "sqs-skew"
            | "sqs-calls" => asked.min(3),
            _ => asked,
        }
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.ratios.iter().map(|ratio| ratio.name))
    }
}

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(all(0).iter().flat_map(Scenario::names))
}

fn speed_ratio(ours: Sample, theirs: Sample) -> f64 {
    ours.messages_per_second / theirs.messages_per_second
}

fn latency_ratio(ours: Sample, theirs: Sample) -> f64 {
    ours.latency_micros.unwrap_or(f64::NAN) / theirs.latency_micros.unwrap_or(f64::NAN)
}

/// `messages` is the standard load. A slow contender gets a fraction of it, so that its trial stays short.
pub fn all(messages: usize) -> Vec<Scenario> {
    let parts = [embedded, redis, sqs, postgres, kafka, scheduling, tracking, workers, push]
        .into_iter()
        .flat_map(|part| part(messages));
    parts.chain([rabbitmq(messages / 2), http_route(messages), once_crowd(), idle_queues()]).collect()
}
