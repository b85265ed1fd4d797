//! The driver crashes in the middle of a job, and the program recovers and finishes the job.
//!
//! The job computes a histogram of the bytes of this program's own executable, one piece at a time.

#![forbid(unsafe_code)]

mod common;

use std::{env, fs};

use ze_safe::Spirv;

const PIECES: usize = 6;
const PIECE: usize = 128 << 10;
const FATAL_PIECE: usize = 4;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let program = fs::read(env::current_exe()?)?;
    let data = &program[..PIECES * PIECE];

    // The first checkpoint takes one copy. Each piece takes two more: its upload, and a checkpoint.
    // This setting makes the CPU device raise a real SIGBUS in the upload of `FATAL_PIECE`, in the
    // first worker only.
    let fault = format!("zeCommandListAppendMemoryCopy#{}=bus", 2 * FATAL_PIECE);
    let runtime = common::spawn_with(ze_isolate::Builder::new().on_start(move |worker| {
        if worker.failures() == 0 {
            worker.env("ZE_CPU_FAULTS", &fault);
        }
    }))?;
    let worker = || runtime.worker_id().unwrap_or_default();

    let context = runtime.default_device()?.context()?;
    let stream = context.stream()?;
    let spirv = Spirv::parse(include_bytes!("../kernels/examples/histogram.spv"))?;
    let histogram = context.module(&spirv)?.kernel("histogram")?;
    let counts = context.device_buffer::<u32>(256)?;
    stream.checkpoint(&[&counts])?; // so that a crash in the first piece can be retried too

    let count = |piece: &[u8]| {
        let bytes = stream.upload(piece)?;
        stream.launch(&histogram, piece.len(), (&bytes, &counts))?;
        stream.checkpoint(&[&counts]) // a recovery restores the counts from this
    };

    println!(
        "Counting the byte values in {} KiB of this program.\n",
        data.len() >> 10
    );
    for (number, piece) in (1..).zip(data.chunks(PIECE)) {
        // After a crash, `retry` starts a new worker, restores the counts and runs the closure again.
        runtime.retry(3, || {
            if number == FATAL_PIECE && runtime.restarts() == 0 && common::has_gpu(&runtime) {
                println!(
                    "  Intel's driver can't be made to crash on demand, so we kill its worker."
                );
                common::kill_worker(&runtime);
            }
            count(piece).inspect_err(|error| {
                println!("  piece {number} of {PIECES} failed:");
                common::quote(error);
                println!(
                    "  The retry gets a new worker, the same handles and the counts so far.\n"
                );
            })
        })?;
        println!(
            "  piece {number} of {PIECES}: counted by worker {}",
            worker()
        );
    }

    let mut expected = [0; 256];
    data.iter()
        .for_each(|&byte| expected[usize::from(byte)] += 1);
    assert_eq!(stream.download(&counts)?, expected);
    assert_eq!(runtime.restarts(), 1);
    println!("\nThe driver died once, this program didn't, and all 256 counts match plain Rust's.");
    Ok(())
}
