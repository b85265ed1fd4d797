//! The runner behind `cargo xtask bench`: prints a line of JSON for each figure whose workload's
//! name contains one of the arguments, or for all.
//!
//! The variants of a workload take turns, so that other load on the machine affects them all
//! equally. Cores may differ in speed, which would favour either the baseline or a worker on another
//! core. So the calling thread changes core in each round, and each two rounds are combined into their
//! geometric mean. A figure comes from the pair of rounds whose ratio is the median.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ze_benches::{
    COUNTS, CountingAllocator, Figure, LAUNCH, RUNTIME, Sampler, Workload, move_to_core,
};
use ze_safe::DriverChoice;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// A variant's turn lasts at least this long, so that a short sample is taken in the steady state.
const TURN: Duration = Duration::from_millis(3);

fn main() -> Result<()> {
    let filters: Vec<_> = env::args().skip(1).collect();
    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
    let driver = ze_benches::driver()?;
    let print = |name, figures: Result<Vec<Figure>>| {
        for figure in figures.with_context(|| format!("while measuring `{name}`"))? {
            println!("{}", serde_json::to_string(&figure)?);
        }
        anyhow::Ok(())
    };
    for workload in LAUNCH.iter().chain(RUNTIME).filter(|it| wanted(it.name)) {
        print(workload.name, compare(workload, driver))?;
    }
    for (name, count) in COUNTS.iter().filter(|(name, _)| wanted(name)) {
        print(name, count(driver))?;
    }
    Ok(())
}

/// Compares each variant with the first, which is the baseline.
fn compare(workload: &Workload, driver: DriverChoice) -> Result<Vec<Figure>> {
    let samplers = workload
        .variants
        .iter()
        .map(|variant| (variant.prepare)(driver));
    let mut samplers = samplers.collect::<Result<Vec<_>>>()?;
    // The microseconds of each sample, by variant and round.
    let mut times = vec![Vec::new(); samplers.len()];
    for round in 0..=workload.rounds {
        move_to_core(round as usize % 2)?;
        for (sampler, times) in samplers.iter_mut().zip(&mut times) {
            std::thread::sleep(workload.pause);
            let turn = take_turn(sampler)?;
            // The first round warms up.
            times.extend((round > 0).then_some(turn));
        }
    }

    let mut figures = Vec::new();
    for (own, variant) in times.iter().zip(workload.variants).skip(1) {
        let figure = |name, (value, baseline): (f64, f64), target| {
            let operations = f64::from(workload.operations);
            Figure {
                baseline: Some(baseline / operations),
                ratio: Some(value / baseline),
                target,
                ..Figure::new(name, value / operations, "µs")
            }
        };
        let name = format!("{}, {}", workload.name, variant.name);
        let mut pairs: Vec<_> = times_of_pairs(own).zip(times_of_pairs(&times[0])).collect();
        pairs.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        figures.push(figure(name.clone(), pairs[pairs.len() / 2], variant.target));
        // A floor is a lower bound, so its 99th percentile is of no interest.
        if workload.tail && !variant.name.starts_with("floor") {
            let tail = |rounds: &[Vec<f64>]| quantile(rounds.concat(), 0.99);
            let name = format!("{name}, 99th percentile");
            figures.push(figure(name, (tail(own), tail(&times[0])), None));
        }
    }
    Ok(figures)
}

/// For each two consecutive rounds, the geometric mean of their median times.
fn times_of_pairs(rounds: &[Vec<f64>]) -> impl Iterator<Item = f64> {
    let median = |round: &Vec<f64>| quantile(round.clone(), 0.5);
    let (pairs, _) = rounds.as_chunks();
    pairs
        .iter()
        .map(move |[first, second]| (median(first) * median(second)).sqrt())
}

fn take_turn(sample: &mut Sampler) -> Result<Vec<f64>> {
    let (start, mut times) = (Instant::now(), Vec::with_capacity(1 << 12));
    while times.is_empty() || start.elapsed() < TURN {
        times.push(sample()?.as_secs_f64() * 1e6);
    }
    Ok(times)
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}
