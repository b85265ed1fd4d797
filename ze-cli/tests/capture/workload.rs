//! Work that ends in a fault only if every earlier command had exactly its effect. A replay that
//! faults has therefore computed the same values.

use ze_safe::{Arg, Buffer, Engine, Error, Grid, Kernel, Result};
use ze_workspace::Gpu;

/// An index of a `u32` that is beyond every allocation.
pub const FAR: u64 = 1 << 38;

pub fn checksum_kernel(gpu: &Gpu) -> Result<Kernel> {
    gpu.kernel("api/checksum", "fault_if_checksum_is")
}

/// The arguments with which that kernel faults if `data` holds `values`.
pub fn faulting<'a>(data: &'a Buffer<u32>, values: &[u32]) -> [Arg<'a>; 4] {
    let add = |sum: u32, &value: &u32| sum.wrapping_mul(31).wrapping_add(value);
    let (len, checksum) = (values.len() as u32, values.iter().fold(0, add));
    [data.into(), len.into(), checksum.into(), FAR.into()]
}

/// Launches a kernel that faults because of what `data` holds now.
pub fn fault_on(gpu: &Gpu, data: &Buffer<u32>) -> Result<Error> {
    let (kernel, values) = (checksum_kernel(gpu)?, gpu.stream.download(data)?);
    let launched = gpu.stream.launch(&kernel, 1, faulting(data, &values));
    Ok(device_lost(
        launched.and_then(|()| gpu.stream.synchronize()),
    ))
}

#[track_caller]
pub fn device_lost(outcome: Result<()>) -> Error {
    let error = outcome.expect_err("the kernel should fault");
    assert!(matches!(error, Error::DeviceLost(_)), "{error}");
    error
}

/// Uses every kind of command, argument and memory that a capture holds, and returns the results.
pub fn every_kind_of_command(gpu: &Gpu) -> Result<Buffer<u32>> {
    let Gpu {
        context, stream, ..
    } = gpu;
    let module = context.module(&gpu.spirv("api/launch"))?;
    let add = module.kernel("add")?;
    let data = stream.upload(&Vec::from_iter(1000..1256u32))?;
    let part = |start, len| data.slice(start..start + len);

    stream.fill(&part(0, 4)?, 0x0102_0304)?;
    stream.fill(&part(4, 2)?, 0x0707_0707)?;
    stream.fill(&part(6, 6)?.cast()?, [1u32, 2, 3])?;
    let copier = context.stream_on(Engine::Copy)?;
    copier.fill(&part(12, 3)?, 0x0506_0708)?;
    copier.copy(&part(0, 2)?, &part(15, 2)?)?;
    // The source is at the end of its allocation.
    for (stream, to) in [(stream, 20), (&copier, 28)] {
        let (from, to) = (part(240, 16)?, part(to, 8)?);
        stream.copy_region(
            from.region([4, 4]).at([2, 2]),
            to.region([4, 2]).at([1, 0]),
            [2, 2],
        )?;
    }

    let (host, shared) = (
        context.host_buffer::<u32>(4)?,
        context.shared_buffer::<u32>(4)?,
    );
    host.write()?[1] = 77;
    shared.write_at(2, &[88])?;
    stream.launch(&module.kernel("sum")?, 4, (&host, &shared, &part(40, 4)?))?;

    stream.launch(
        &add,
        Grid::groups([2], [2]).with_offset([3]),
        (&part(44, 8)?, 5u32),
    )?;
    stream.launch_timed(&add, 2, (&part(52, 2)?, 6u32))?;
    let counts = stream.upload(&[3u32, 1, 1])?;
    stream.launch_indirect(&add, &counts, 2, (&part(54, 8)?, 7u32))?;
    let vectors = (
        [1.0f32, 2.0, 3.0, 4.0],
        [5i32, 6, 7],
        [8u8, 9],
        &part(62, 1)?,
    );
    stream.launch(&module.kernel("vectors")?, 1, vectors)?;
    let scalars = (
        -1i8,
        2u16,
        3i32,
        4u64,
        half::f16::ONE,
        6.0f32,
        &part(63, 1)?,
    );
    stream.launch(&module.kernel("scalars")?, 1, scalars)?;
    let affine = [2.0f32.to_bits(), 3, 2, 0];
    stream.launch(
        &module.kernel("affine")?,
        2,
        (Arg::structure(&affine), &part(62, 2)?),
    )?;
    stream.launch(&module.kernel("is_null")?, 1, (Arg::null(), &part(64, 1)?))?;
    let reverse = (&part(66, 4)?, Arg::local::<u32>(4));
    stream.launch(
        &module.kernel("reverse_groups")?,
        Grid::groups([1], [4]),
        reverse,
    )?;
    let table = stream.pointer_table(&[&part(70, 1)?, &part(72, 1)?])?;
    let add_through_table = module.kernel("add_through_table")?;
    stream.launch(&add_through_table, 2, (&table, 9u32))?;

    let linked = context.module_builder(&gpu.spirv("driver/imports"));
    let linked = linked.link(&gpu.spirv("driver/exports")).constant(7, 11u32);
    stream.launch(&linked.build()?.kernel("scaled")?, 1, (&part(74, 1)?,))?;

    let mut recorder = context.recorder();
    recorder.launch(&add, 2, (&part(76, 2)?, 1u32))?;
    recorder.write(&part(78, 3)?, &[4, 5, 6])?;
    recorder.launch(&add_through_table, 2, (&table, 100u32))?;
    recorder.launch_indirect(&add, &counts, 1, (&part(82, 4)?, 2u32))?;
    let (mut list, queue) = (recorder.finish()?, context.queue()?);
    queue.submit(&list)?;
    queue.submit(&list)?;
    list.update(0..1, |it| it.launch(&add, 1, (&part(76, 2)?, 50u32)))?;
    queue.submit(&list)?.wait()?;
    Ok(data)
}
