//! Memory that the host and the device both use, with no upload or download.

#![forbid(unsafe_code)]

mod common;

use ze_safe::{Error, Result};

ze_macros::include_kernels!("../kernels/examples/collatz.spv");

fn main() -> Result<()> {
    let context = common::spawn()?.default_device()?.context()?;
    let stream = context.stream()?;
    let kernels = CollatzKernels::load(&context)?;
    let numbers = context.shared_buffer::<u32>(10_000)?;

    // The host accesses the elements through guards, as with a `RwLock`.
    for (element, number) in numbers.write()?.iter_mut().zip(1..) {
        *element = number;
    }
    kernels.collatz(&stream, numbers.len(), &numbers)?;
    let steps = numbers.read()?; // waits for the kernel

    assert!(
        steps
            .iter()
            .copied()
            .eq((1..=10_000).map(common::collatz_steps))
    );
    let (most, number) = steps.iter().zip(1..).max().expect("there are numbers");
    println!(
        "Up to 10,000, the longest Collatz sequence starts at {number} and takes {most} steps."
    );

    // Submitting work that would race with a guard returns an error instead of blocking.
    let error = kernels
        .collatz(&stream, numbers.len(), &numbers)
        .unwrap_err();
    assert!(matches!(error, Error::Borrowed { .. }));
    println!("While the host is reading, no kernel can write:");
    common::quote(error);
    Ok(())
}
