//! Copies and kernels side by side: while one batch is computed, the next goes up and the last
//! comes down.

#![forbid(unsafe_code)]

mod common;

use ze_safe::{Engine, Result};

ze_macros::include_kernels!("../kernels/examples/collatz.spv");

const BATCHES: usize = 6;
const BATCH: usize = 4096;

fn main() -> Result<()> {
    let context = common::spawn()?.default_device()?.context()?;
    let kernels = CollatzKernels::load(&context)?;
    let up = context.stream_on(Engine::Copy)?;
    let compute = context.stream()?;
    let down = context.stream_on(Engine::Copy)?;

    // Copy engines reach host buffers by themselves.
    let host = context.host_buffer::<u32>(BATCHES * BATCH)?;
    for (element, number) in host.write()?.iter_mut().zip(1..) {
        *element = number;
    }

    // Three device buffers take turns. Each remembers the work that uses it, and other streams wait
    // for that, so no event is needed to keep a batch's steps in order or to reuse a buffer.
    let slots = [(); 3].map(|()| context.device_buffer::<u32>(BATCH));
    let slots = slots.into_iter().collect::<Result<Vec<_>>>()?;
    let mut in_flight = Vec::new();
    for (index, slot) in (0..BATCHES).zip(slots.iter().cycle()) {
        let batch = host.slice(index * BATCH..(index + 1) * BATCH)?;
        up.copy(&batch, slot)?;
        kernels.collatz(&compute, BATCH, slot)?;
        down.copy(slot, &batch)?;
        in_flight.push((batch, down.record()?));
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
