//! Tests the memory pool with the allocation pattern of a language model that generates one token
//! in each round.

use std::collections::VecDeque;
use std::fs;

use fastrand::Rng;
use tempfile::NamedTempFile;
use ze_safe::Result;
use ze_workspace::{Gpu, Words, scaled, seed};

use crate::support::builder;

/// How many buffers are allocated in each round.
const STEPS: usize = 850;
/// How many results are alive at once.
const WINDOW: usize = 12;

#[test]
fn steady_allocation_needs_few_round_trips_and_little_memory() -> Result<()> {
    let trace = NamedTempFile::new().unwrap();
    let gpu = Gpu::of(builder().env("ZE_CPU_TRACE", trace.path()).spawn()?)?;
    let (words, mut rng) = (Words::new(&gpu)?, Rng::with_seed(seed()));
    // The length of each step's buffer, and how much it grows with each round. Some grow, as
    // attention scores do with each token.
    let steps = [(); STEPS].map(|()| match rng.u8(..8) {
        0 => (64, 8 << rng.u8(..3)),
        _ => (256 << rng.u8(..5), 0),
    });
    let rounds = scaled(12, 2000);
    let (mut live, mut round_trips) = (VecDeque::new(), Vec::new());
    let (mut peak_in_use, mut peak_reserved) = (0, 0);
    for round in 0..rounds {
        trace.as_file().set_len(0).unwrap();
        for (len, growth) in steps {
            let buffer = gpu.context.device_buffer::<u32>(len + growth * round)?;
            gpu.stream
                .launch(&words.count, 1, (&buffer, round as u32))?;
            live.push_back(buffer);
            let usage = gpu.context.memory_usage()?;
            peak_in_use = usage.in_use.max(peak_in_use);
            peak_reserved = usage.reserved.max(peak_reserved);
            live.drain(..live.len().saturating_sub(WINDOW));
        }
        let token = gpu.stream.download(&live[0].slice(..2)?)?;
        assert_eq!(token, [round as u32, 0]);
        // The download is one round trip to the worker, and so is each allocation that reaches the
        // driver.
        let calls = fs::read_to_string(trace.path()).unwrap();
        round_trips.push(1 + calls.matches("zeMemAlloc").count());
    }

    // The first round fills the pool.
    let (total, most) = (
        round_trips[1..].iter().sum::<usize>(),
        round_trips[1..].iter().max().unwrap(),
    );
    println!(
        "{rounds} rounds: {} round trips in the first, then {total}, at most {most} in one; \
         {peak_reserved} bytes reserved for a live peak of {peak_in_use}",
        round_trips[0]
    );
    assert!(total < 5 * (rounds - 1));
    assert!(peak_reserved < 2 * peak_in_use);
    Ok(())
}
