//! Measures Brimful as ratios to other contenders in the same run. `docs/performance.md` describes the method.

mod child;
mod contenders;
mod report;
mod scenarios;
mod trial;

use std::process::ExitCode;

use anyhow::{Context, Result};
use brimful_bench_common::load;
use brimful_bench_common::measure::Sample;
use clap::Parser;

use self::scenarios::Scenario;

/// Odd numbers, so that the median is one of the samples.
const ROUNDS: usize = 7;
const QUICK_ROUNDS: usize = 3;

#[derive(Parser)]
#[command(name = "bench/run", about = "Measures Brimful against other contenders")]
struct Args {
    /// A scenario, one of its ratios, or RATIO:BROKER for one broker alone [default: all]
    #[arg(value_name = "SCENARIO", value_parser = scenarios::names())]
    scenarios: Vec<String>,
    /// A quarter of the load and three rounds: a rough look
    #[arg(long)]
    quick: bool,
    /// How many rounds [default: 7]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trial_args: trial::TrialArgs,
}

/// This program can also act as the `brimful` binary or the fault campaign, so that their dependencies are built once.
fn main() -> Result<ExitCode> {
    let rest = std::env::args_os().skip(1);
    Ok(match std::env::args().nth(1).as_deref() {
        Some("brimful") => brimful_cli::main(rest),
        Some("campaign") => brimful_campaign::main(&[std::env::current_exe()?.into(), "brimful".into()], rest),
        _ => measure().and(Ok(ExitCode::SUCCESS))?,
    })
}

fn measure() -> Result<()> {
    let args = Args::parse();
    if let Some(contender) = &args.trial_args.trial {
        return args.trial_args.run(&serde_json::from_str(contender)?);
    }
    let (messages, rounds) = if args.quick { (load::STANDARD / 4, QUICK_ROUNDS) } else { (load::STANDARD, ROUNDS) };
    let rounds = args.rounds.map_or(rounds, usize::from);
    let chosen: Vec<_> =
        scenarios::all(messages).into_iter().filter_map(|all| all.narrowed_to(&args.scenarios)).collect();
    // This comes first, so that a missing tool is found before minutes are spent on measuring.
    trial::prepare(chosen.iter().flat_map(|scenario| &scenario.contenders).map(|(_, contender)| contender))?;
    let mut outcomes = Vec::new();
    for scenario in chosen {
        let samples = run(&scenario, scenario.rounds(rounds))?;
        outcomes.push(report::Outcome::of(&scenario, &samples));
    }
    if args.json {
        return report::print_json(&outcomes, rounds);
    }
    report::print_tables(&outcomes, rounds);
    Ok(())
}

/// Gives each contender's samples. The contenders take turns, so that a slow spell of the machine affects them equally.
/// The order is shuffled, since a trial can leave the machine slower for the next.
fn run(scenario: &Scenario, rounds: usize) -> Result<Vec<Vec<Sample>>> {
    let fixture = trial::Fixture::new()?;
    eprintln!("{}: loading", scenario.name);
    for (index, (_, contender)) in scenario.contenders.iter().enumerate() {
        fixture.load(contender, index)?;
    }
    let mut samples = vec![Vec::new(); scenario.contenders.len()];
    let (mut order, mut random) = (Vec::from_iter(0..samples.len()), fastrand::Rng::with_seed(1));
    for round in 0..rounds {
        eprintln!("{}: round {} of {rounds}", scenario.name, round + 1);
        random.shuffle(&mut order);
        for &index in &order {
            let (name, contender) = &scenario.contenders[index];
            let sample = fixture.run(contender, index);
            samples[index].push(sample.with_context(|| format!("{} failed in {}", name, scenario.name))?);
        }
    }
    Ok(samples)
}
