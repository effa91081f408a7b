use std::collections::BTreeMap;

use anyhow::Result;
use brimful_bench_common::measure::Sample;
use serde_json::json;

use crate::scenarios::{Ratio, Scenario, Target};

/// One scenario's medians and ratios.
pub struct Outcome {
    scenario: &'static str,
    medians: Vec<(&'static str, Sample)>,
    ratios: Vec<Measured>,
}

struct Measured {
    name: &'static str,
    value: f64,
    /// The lowest and the highest of the rounds' own ratios.
    range: [f64; 2],
    target: Target,
    /// The ratio of peak memory, where it has a target too.
    memory: Option<(f64, Target)>,
}

impl Outcome {
    pub fn of(scenario: &Scenario, samples: &[Vec<Sample>]) -> Self {
        let names = scenario.contenders.iter().map(|(name, _)| *name);
        let rounds: BTreeMap<_, _> = names.clone().zip(samples).collect();
        let medians: Vec<_> = names.zip(samples.iter().map(|samples| median_sample(samples))).collect();
        let by_name: BTreeMap<_, _> = medians.iter().copied().collect();
        let measure = |ratio: &Ratio| {
            let samples: Vec<Sample> = ratio.between.iter().map(|name| by_name[name]).collect();
            let memory = ratio.memory_target.map(|target| (samples[0].peak_mb / samples[1].peak_mb, target));
            let of_round =
                |round: usize| (ratio.of)(&Vec::from_iter(ratio.between.iter().map(|name| rounds[name][round])));
            let of_rounds = || (0..rounds[ratio.between[0]].len()).map(of_round);
            let range = [f64::min, f64::max].map(|pick| of_rounds().fold(f64::NAN, pick));
            Measured { name: ratio.name, value: (ratio.of)(&samples), range, target: ratio.target, memory }
        };
        Self { scenario: scenario.name, ratios: scenario.ratios.iter().map(measure).collect(), medians }
    }
}

fn median_sample(samples: &[Sample]) -> Sample {
    let median = |figure: fn(&Sample) -> Option<f64>| {
        let mut figures: Vec<f64> = samples.iter().filter_map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures.get(figures.len() / 2).copied()
    };
    Sample {
        messages_per_second: median(|sample| Some(sample.messages_per_second)).unwrap_or(f64::NAN),
        cpu_micros_per_message: median(|sample| Some(sample.cpu_micros_per_message)).unwrap_or(f64::NAN),
        peak_mb: median(|sample| Some(sample.peak_mb)).unwrap_or(f64::NAN),
        busy_slots: median(|sample| sample.busy_slots),
        latency_micros: median(|sample| sample.latency_micros),
        billed_calls: median(|sample| sample.billed_calls),
        set_aside_per_second: median(|sample| sample.set_aside_per_second),
    }
}

pub fn print_json(outcomes: &[Outcome], rounds: usize) -> Result<()> {
    let ratios = || outcomes.iter().flat_map(|outcome| &outcome.ratios);
    let medians = |outcome: &Outcome| (outcome.scenario, outcome.medians.iter().copied().collect::<BTreeMap<_, _>>());
    let bound = |ratio: &Measured| match ratio.target {
        Target::AtLeast(bound) | Target::AtMost(bound) => Some((ratio.name, bound)),
        Target::None => None,
    };
    let is_upper_bound = |ratio: &&Measured| matches!(ratio.target, Target::AtMost(_));
    let report = json!({
        "ratios": ratios().map(|ratio| (ratio.name, ratio.value)).collect::<BTreeMap<_, _>>(),
        "ranges": ratios().map(|ratio| (ratio.name, ratio.range)).collect::<BTreeMap<_, _>>(),
        "targets": ratios().filter_map(bound).collect::<BTreeMap<_, _>>(),
        "lower_is_better": ratios().filter(is_upper_bound).map(|ratio| ratio.name).collect::<Vec<_>>(),
        "medians": outcomes.iter().map(medians).collect::<BTreeMap<_, _>>(),
        "rounds": rounds,
    });
    println!("{}", serde_json::to_string_pretty(&report)?);
    Ok(())
}

pub fn print_tables(outcomes: &[Outcome], rounds: usize) {
    let has_latency = outcomes.iter().flat_map(|outcome| &outcome.medians).any(|(_, it)| it.latency_micros.is_some());
    println!(
        "{:<34} {:>11} {:>15} {:>8}{}",
        format!("MEDIANS OF UP TO {rounds} ROUNDS"),
        "MESSAGES/S",
        "CPU µs/MESSAGE",
        "PEAK MB",
        if has_latency { "  LATENCY µs" } else { "" }
    );
    for Outcome { scenario, medians, .. } in outcomes {
        for (name, sample) in medians {
            let Sample { messages_per_second: rate, cpu_micros_per_message: cpu, peak_mb, .. } = sample;
            let latency = sample.latency_micros.map(|micros| format!(" {micros:>11.0}")).unwrap_or_default();
            println!("{:<34} {rate:>11.0} {cpu:>15.2} {peak_mb:>8.1}{latency}", format!("{scenario}: {name}"));
            if let Some(calls) = sample.billed_calls {
                println!("{:<34} {calls:>11.2}", "  billed calls for each message");
            }
            if let Some(rate) = sample.set_aside_per_second {
                println!("{:<34} {rate:>11.0}", "  setting the backlog aside");
            }
        }
    }
    println!("\n{:<34} {:>11} {:>18} {:>8}", "RATIO", "MEASURED", "RANGE", "TARGET");
    for ratio in outcomes.iter().flat_map(|outcome| &outcome.ratios) {
        print_ratio(ratio.name, ratio.value, &format!("{:.3} to {:.3}", ratio.range[0], ratio.range[1]), ratio.target);
        if let Some((value, target)) = ratio.memory {
            print_ratio("  peak memory", value, "", target);
        }
    }
}

fn print_ratio(name: &str, value: f64, range: &str, target: Target) {
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    let (target, verdict) = match target {
        Target::AtLeast(bound) => (format!("≥ {bound}"), verdict(value >= bound)),
        Target::AtMost(bound) => (format!("≤ {bound}"), verdict(value <= bound)),
        Target::None => ("none".to_owned(), ""),
    };
    println!("{name:<34} {value:>11.3} {range:>18} {target:>8} {verdict:>8}");
}
