//! Hands workloads to criterion.

use anyhow::Result;
use criterion::{Criterion, SamplingMode};
use ze_benches::Workload;

pub fn run(workloads: &[Workload]) -> Result<()> {
    let driver = ze_benches::driver()?;
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    for workload in workloads {
        let mut group = criterion.benchmark_group(workload.name);
        group.sampling_mode(SamplingMode::Flat);
        for variant in workload.variants {
            // Set up only if criterion's filter lets it run.
            let mut sampler = None;
            group.bench_function(variant.name, |bencher| {
                let sample = sampler.get_or_insert_with(|| (variant.prepare)(driver).unwrap());
                bencher.iter_custom(|count| (0..count).map(|_| sample().unwrap()).sum());
            });
        }
    }
    criterion.final_summary();
    Ok(())
}
