//! The first program: upload, launch, download.

#![forbid(unsafe_code)]

mod common;

use ze_safe::{Result, Spirv};

fn main() -> Result<()> {
    let runtime = common::spawn()?;
    let context = runtime.default_device()?.context()?;
    let stream = context.stream()?;

    let spirv = Spirv::parse(include_bytes!("../kernels/saxpy.spv"))?;
    let saxpy = context.module(&spirv)?.kernel("saxpy")?;

    let x = stream.upload(&[1.0f32; 1024])?;
    let y = stream.upload(&[2.0f32; 1024])?;
    stream.launch(&saxpy, 1024, (3.0f32, &x, &y, 1024u32))?;
    assert_eq!(stream.download(&y)?, [5.0; 1024]);
    println!("3 * 1 + 2 = 5, 1024 times over.");

    // Intel's driver would accept this `f64` for a `float` parameter, and compute wrong results.
    let error = stream
        .launch(&saxpy, 1024, (3.0f64, &x, &y, 1024u32))
        .unwrap_err();
    println!("Every launch is checked against the kernel's signature:");
    common::quote(error);
    Ok(())
}
