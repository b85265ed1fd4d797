//! Overlaps copies with kernels: while one batch is computed, the next is uploaded and the previous
//! one is downloaded.

#![forbid(unsafe_code)]

mod common;

use ze_safe::{Engine, Result};

ze_macros::include_kernels!("../kernels/examples/collatz.spv");

const BATCHES: usize = 6;
const BATCH: usize = 4096;

fn main() -> Result<()> {
    let context = common::spawn()?.default_device()?.context()?;
    let kernels = CollatzKernels::load(&context)?;
    let upload = context.stream_on(Engine::Copy)?;
    let compute = context.stream()?;
    let download = context.stream_on(Engine::Copy)?;

    // The copy engine accesses a host buffer directly, with no staging copy.
    let host = context.host_buffer::<u32>(BATCHES * BATCH)?;
    for (element, number) in host.write()?.iter_mut().zip(1..) {
        *element = number;
    }

    // Three device buffers are used in rotation. The library tracks the work on each buffer and
    // makes other streams wait for it, so no event is needed to order a batch's steps or to reuse a
    // buffer.
    let buffers = [(); 3].map(|()| context.device_buffer::<u32>(BATCH));
    let buffers = buffers.into_iter().collect::<Result<Vec<_>>>()?;
    let mut in_flight = Vec::new();
    for (index, buffer) in (0..BATCHES).zip(buffers.iter().cycle()) {
        let batch = host.slice(index * BATCH..(index + 1) * BATCH)?;
        upload.copy(&batch, buffer)?;
        kernels.collatz(&compute, BATCH, buffer)?;
        download.copy(buffer, &batch)?;
        in_flight.push((batch, download.record()?));
    }

    // Events let the host follow the progress. It checks each batch while later ones still run.
    for (index, (batch, arrived)) in in_flight.iter().enumerate() {
        arrived.wait()?;
        let mut pending = 0;
        for (_, event) in &in_flight {
            pending += usize::from(!event.is_done()?);
        }
        println!("batch {index} has arrived, with {pending} still on the way");
        let expected = (1..=BATCH).map(|i| common::collatz_steps((index * BATCH + i) as u64));
        assert!(batch.read()?.iter().copied().eq(expected));
    }
    Ok(())
}
