//! Adds the servers' samples up into the series of a chart.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::reports::{Minute, Sample, Time};

pub(super) const STEP: Duration = Duration::from_secs(10);
pub(super) const STEPS_PER_MINUTE: u64 = 6;
/// A step is shown only this long after its end, by when every server has written it.
const WRITING_TIME: Duration = Duration::from_secs(3);
/// A count of ready messages stands for this many steps, which is more than the longest time between two counts.
const STEPS_PER_COUNT: usize = 15;

pub(super) fn step_at(time: Time) -> u64 {
    time.0 / STEP.as_millis() as u64
}

/// The steps that a history covers.
#[derive(Clone, Copy)]
pub struct Span {
    first: u64,
    steps: u64,
}

impl Span {
    pub fn last_minutes(minutes: u64) -> Self {
        let steps = minutes * STEPS_PER_MINUTE;
        Self { first: step_at(Time::now().minus(WRITING_TIME)).saturating_sub(steps), steps }
    }

    pub(super) fn minutes(self) -> RangeInclusive<u64> {
        self.first / STEPS_PER_MINUTE..=(self.first + self.steps) / STEPS_PER_MINUTE
    }

    fn start_of(self, index: usize) -> Time {
        Time((self.first + index as u64) * STEP.as_millis() as u64)
    }
}

impl Sample {
    /// Adds a later part of the same consumer's step.
    pub(super) fn append(&mut self, later: Self) {
        let (busy, ready) = (self.busy.max(later.busy), later.ready.or(self.ready));
        *self = Self { busy, ready, ..self.plus(later) };
    }

    /// Adds the same step of another consumer. `ready` is the same figure for all of one group.
    fn plus(self, other: Self) -> Self {
        Self {
            handled: self.handled + other.handled,
            failed: self.failed + other.failed,
            runs: self.runs + other.runs,
            run_micros: self.run_micros + other.run_micros,
            busy: self.busy + other.busy,
            ready: self.ready.max(other.ready),
        }
    }
}

pub struct History {
    span: Span,
    /// `None` for a step in which no server ran.
    samples: Vec<Option<Sample>>,
    /// Whether any server consumed the group in each step. Only consumers count its ready messages.
    is_consumed: Vec<bool>,
}

#[derive(Serialize)]
pub struct Series {
    start: String,
    step_seconds: u64,
    handled: Vec<Option<f32>>,
    failed: Vec<Option<f32>>,
    handler_seconds: Vec<Option<f32>>,
    busy: Vec<Option<u64>>,
    ready: Vec<Option<u64>>,
}

impl History {
    fn empty(span: Span) -> Self {
        Self { span, samples: vec![None; span.steps as usize], is_consumed: vec![false; span.steps as usize] }
    }

    pub(super) fn of(id: &str, minutes: &[Arc<Minute>], span: Span) -> Self {
        let mut history = Self::empty(span);
        for minute in minutes {
            let of_group = minute.samples.get(id);
            for step in minute.steps.range(span.first..span.first + span.steps) {
                let (index, sample) = ((step - span.first) as usize, of_group.and_then(|samples| samples.get(step)));
                let sum = history.samples[index].unwrap_or_default().plus(sample.copied().unwrap_or_default());
                history.samples[index] = Some(sum);
                history.is_consumed[index] |= of_group.is_some();
            }
        }
        history
    }

    /// The series of several groups together.
    pub fn series(all: impl IntoIterator<Item = Self>, span: Span) -> Series {
        let (mut sum, mut ready) = (Self::empty(span), vec![None; span.steps as usize]);
        for history in all {
            for (index, count) in history.ready().into_iter().enumerate() {
                ready[index] = ready[index].into_iter().chain(count).reduce(u64::saturating_add);
                sum.samples[index] = sum.samples[index].into_iter().chain(history.samples[index]).reduce(Sample::plus);
            }
        }
        let mean_run = |it: Sample| (it.runs > 0).then(|| it.run_micros as f32 / it.runs as f32 / 1e6);
        Series {
            start: span.start_of(0).text(),
            step_seconds: STEP.as_secs(),
            handled: sum.handled_per_second(),
            failed: sum.samples.iter().map(|sample| sample.map(|it| per_second(it.failed))).collect(),
            handler_seconds: sum.samples.iter().map(|sample| sample.and_then(mean_run)).collect(),
            busy: sum.samples.iter().map(|sample| sample.map(|it| it.busy)).collect(),
            ready,
        }
    }

    pub fn handled_per_second(&self) -> Vec<Option<f32>> {
        self.samples.iter().map(|sample| sample.map(|it| per_second(it.handled))).collect()
    }

    /// Each count of the ready messages, with the end of its step.
    pub fn counts_of_ready(&self) -> Vec<(Time, u64)> {
        let counts = self.samples.iter().enumerate();
        counts.filter_map(|(index, sample)| Some((self.span.start_of(index + 1), sample.as_ref()?.ready?))).collect()
    }

    /// The ready messages at each step. A group is counted until it is empty, and again as soon as it has work.
    fn ready(&self) -> Vec<Option<u64>> {
        let (mut counted_at, mut count) = (0, 0);
        let at_step = |(index, sample): (usize, &Option<Sample>)| {
            if let Some(ready) = sample.and_then(|sample| sample.ready) {
                (counted_at, count) = (index, ready);
            }
            (self.is_consumed[index] && (count == 0 || index - counted_at <= STEPS_PER_COUNT)).then_some(count)
        };
        self.samples.iter().enumerate().map(at_step).collect()
    }
}

fn per_second(count: u64) -> f32 {
    count as f32 / STEP.as_secs_f32()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(steps: &[u64], samples: &[(u64, u64, Option<u64>)]) -> Arc<Minute> {
        let sample = |&(step, handled, ready)| (step, Sample { handled, ready, ..Sample::default() });
        let samples = [("q".to_owned(), samples.iter().map(sample).collect())].into();
        Arc::new(Minute { server: 0, steps: steps.iter().copied().collect(), samples })
    }

    #[test]
    fn servers_add_up_their_rates_but_not_their_counts_and_a_step_with_no_server_is_unknown() {
        let minutes = [
            minute(&[5, 6, 7, 8], &[(5, 999, None), (6, 900, Some(40)), (8, 0, Some(0))]),
            minute(&[6, 10, 11], &[(6, 100, Some(41)), (11, 999, None)]),
        ];
        let span = Span { first: 6, steps: 5 };
        let series = History::series([History::of("q", &minutes, span), History::of("other", &minutes, span)], span);
        assert_eq!(series.handled, [Some(100.0), Some(0.0), Some(0.0), None, Some(0.0)]);
        assert_eq!(series.ready, [Some(41), Some(41), Some(0), None, Some(0)]);
        assert_eq!(series.start, "1970-01-01T00:01:00.000Z");
        assert_eq!(History::of("other", &minutes, span).ready(), [None; 5]);
    }
}
