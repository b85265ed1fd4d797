//! Greedy decoding with a small transformer, which gives the same tokens when its worker is killed
//! midway.
//!
//! The weights are seeded random numbers in half precision, so the tokens mean nothing. The work has
//! a real model's shape: 275 launches a token, and views into a key-value cache. One function
//! describes the forward pass. Each token updates one command list with it, and replays that list.

#![forbid(unsafe_code)]

mod cache;
#[path = "../common/mod.rs"]
mod common;
mod device;
mod forward;
mod model;
mod reference;

use std::iter::zip;
use std::time::Instant;

use ze_safe::Result;

use crate::model::CONTEXT;

const PROMPT: &[u8] = b"Arc";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = common::spawn()?;
    let mut decoder = device::Decoder::load(&runtime.default_device()?.context()?)?;

    let mut plain = reference::Decoder::load()?;
    let expected = decode(|sequence| Ok(plain.step(sequence[sequence.len() - 1])))?;
    println!("plain Rust:     {:?}", expected.tokens);

    let start = Instant::now();
    let without_crash = decode(|sequence| decoder.step(sequence))?;
    println!("on the device:  {:?}", without_crash.tokens);
    let time_per_token = start.elapsed() / without_crash.logits.len() as u32;

    let profiler = runtime.start_profile()?;
    decoder.start_sequence()?;
    let with_crash = decode(|sequence| {
        if sequence.len() == CONTEXT / 2 {
            common::kill_worker(&runtime);
        }
        runtime.retry(3, || decoder.step(sequence))
    })?;
    println!("killed midway:  {:?}", with_crash.tokens);
    let profile = profiler.finish();

    assert_eq!(runtime.restarts(), 1);
    for run in [without_crash, with_crash] {
        assert_eq!(run.tokens, expected.tokens);
        assert!(
            zip(run.logits.concat(), expected.logits.concat()).all(|(a, b)| (a - b).abs() < 0.01)
        );
    }
    println!("\nAll three agree. The device took {time_per_token:.1?} per token.");
    match decoder.cache.grows_in_place() {
        true => println!("The cache grew in place."),
        false => println!("The cache was allocated whole, since the driver has no virtual memory."),
    }

    let mut file = tempfile::Builder::new();
    let file = file.prefix("transformer-").suffix(".json").tempfile()?;
    let path = file.into_temp_path().keep()?;
    profile.save(&path)?;
    println!(
        "\n{profile}\nPerfetto opens the trace of the last run: {}",
        path.display()
    );
    Ok(())
}

/// The new tokens, and the logits after each step.
struct Decoded {
    tokens: Vec<u8>,
    logits: Vec<Vec<f32>>,
}

/// Extends the prompt with the likeliest token until the context is full. `step` gets a sequence
/// that is one token longer each time, and returns the logits of the next.
fn decode(mut step: impl FnMut(&[u8]) -> Result<Vec<f32>>) -> Result<Decoded> {
    let (mut sequence, mut logits) = (PROMPT.to_vec(), Vec::new());
    for len in 1..CONTEXT {
        let next = step(&sequence[..len])?;
        if len == sequence.len() {
            let likeliest = zip(0..=u8::MAX, &next).max_by(|(_, a), (_, b)| a.total_cmp(b));
            sequence.extend(likeliest.map(|(token, _)| token));
        }
        logits.push(next);
    }
    Ok(Decoded {
        tokens: sequence.split_off(PROMPT.len()),
        logits,
    })
}
