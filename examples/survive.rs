//! The driver dies in the middle of a job, and the job is finished all the same.
//!
//! The job counts the bytes of this very program, a piece at a time.

#![forbid(unsafe_code)]

mod common;

use std::time::Instant;
use std::{env, fs};

use ze_safe::{Error, Spirv};

const PIECES: usize = 6;
const PIECE: usize = 128 << 10;
const FATAL_PIECE: usize = 4;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let program = fs::read(env::current_exe()?)?;
    let data = &program[..PIECES * PIECE];

    // Each piece takes two copies, one up and one down. The CPU device's first worker makes a real
    // bad access in the copy that uploads the fatal piece.
    let fault = format!("zeCommandListAppendMemoryCopy#{}=bus", 2 * FATAL_PIECE - 1);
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

    let count = |piece: &[u8]| {
        let bytes = stream.upload(piece)?;
        stream.launch(&histogram, piece.len(), (&bytes, &counts))?;
        stream.checkpoint(&[&counts]) // what a recovery goes back to
    };

    println!(
        "Counting the byte values in {} KiB of this program.\n",
        data.len() >> 10
    );
    let mut crashes = 0;
    for (number, piece) in (1..).zip(data.chunks(PIECE)) {
        if number == FATAL_PIECE && common::has_gpu(&runtime) {
            println!("  A real driver takes no orders to crash, so we kill its worker.");
            common::kill_worker(&runtime);
        }
        match count(piece) {
            Err(Error::Crashed(report)) => {
                crashes += 1;
                println!("  piece {number} of {PIECES}: Error::Crashed");
                common::quote(report);

                let start = Instant::now();
                runtime.recover()?;
                println!(
                    "  Recovered in {:.1?}: a new worker, the same handles, the counts so far.\n",
                    start.elapsed()
                );
                count(piece)?;
            }
            other => other?,
        }
        println!(
            "  piece {number} of {PIECES}: counted by worker {}",
            worker()
        );
    }

    let mut expected = [0; 256];
    data.iter()
        .for_each(|&byte| expected[usize::from(byte)] += 1);
    assert_eq!(stream.download(&counts)?, expected);
    assert_eq!(crashes, 1);
    println!("\nThe driver died once, this program didn't, and all 256 counts match plain Rust's.");
    Ok(())
}
