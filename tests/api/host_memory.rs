//! Copies to and from a part of a host buffer, lent pages, and transfers through staging slots.

#![allow(unsafe_code, reason = "`lend_pages` and `run_raw` are unsafe")]

use std::time::Duration;

use ze_safe::{Buffer, Engine, Error, Result, memory::HostVisible};
use ze_workspace::{Gpu, assert_error, driver, in_both_modes};

use crate::failures::fail;
use crate::{KERNELS, count_up};

/// The words in two staging slots, and a few more that are too few for a third.
const LARGE: usize = (1 << 20) + 77;

/// Mixes every way to access a buffer, each of which has to see what the others wrote.
fn mix_accesses(gpu: &Gpu, buffer: &Buffer<u32, impl HostVisible>) -> Result<()> {
    let (add, mut part) = (gpu.kernel(KERNELS, "add")?, [9; 3]);
    buffer.write_at(1, &[10, 20])?;
    assert_eq!(buffer.read()?[..2], [0, 10]);
    buffer.write_at(2, &[30])?;
    buffer.write()?[3] = 40;
    gpu.stream.launch(&add, 4, (buffer, 1u32))?;
    buffer.read_at(1, &mut part)?;
    gpu.assert_values(&part, &[11, 31, 41]);
    pollster::block_on(buffer.slice(3..)?.write_at_async(1, &[50]))?;
    pollster::block_on(buffer.read_at_async(2, &mut part))?;
    gpu.assert_values(&part, &[31, 41, 50]);
    gpu.assert_values(&buffer.read()?, &[1, 11, 31, 41, 50, 0]);
    gpu.assert_values(&gpu.stream.download(buffer)?, &[1, 11, 31, 41, 50, 0]);
    Ok(())
}

fn mix_accesses_to_each_kind(gpu: &Gpu) -> Result<()> {
    // The second host buffer reuses the block of the first.
    mix_accesses(gpu, &gpu.context.host_buffer(6)?)?;
    let lent = gpu.context.host_buffer(6)?;
    // SAFETY: the kernel stays within its argument, and the test doesn't fork.
    unsafe { lent.lend_pages() };
    mix_accesses(gpu, &lent)?;
    mix_accesses(gpu, &gpu.context.shared_buffer(6)?)
}

/// Passes large data between both engines, at offsets that aren't aligned.
fn transfer_both_ways(gpu: &Gpu) -> Result<()> {
    let data = count_up(LARGE);
    let data = bytemuck::cast_slice::<_, u8>(&data);
    let buffer = gpu
        .context
        .device_buffer::<u8>(data.len() + 3)?
        .slice(3..)?;
    let copies = gpu.context.stream_on(Engine::Copy)?;
    copies.write(&buffer, data)?;
    gpu.assert_values(&gpu.stream.download(&buffer)?, data);
    gpu.stream
        .write(&buffer.slice(..1 << 20)?, &data[5..][..1 << 20])?;
    gpu.assert_values(
        &copies.download(&buffer.slice(1..1 << 20)?)?,
        &data[6..][..(1 << 20) - 1],
    );
    Ok(())
}

in_both_modes!(
    fn parts_guards_and_work_see_each_others_writes(gpu: &Gpu) {
        mix_accesses_to_each_kind(gpu)?;
    }

    fn part_is_checked_against_bounds_and_guards(gpu: &Gpu) {
        let host = gpu.context.host_buffer::<u32>(4)?;
        assert_error!(host.write_at(3, &[1, 2]), Error::Invalid { .. }, "3..5");
        assert_error!(host.read_at(usize::MAX, &mut [0]), Error::Invalid { .. });
        host.write_at(4, &[])?;
        let head = host.slice(..2)?;
        let reader = head.read()?;
        assert_error!(host.write_at(1, &[1, 2]), Error::Borrowed { .. });
        host.read_at(1, &mut [0])?;
        host.write_at(2, &[7])?;
        drop(reader);
        let _writer = head.write()?;
        assert_error!(host.read_at(1, &mut [0]), Error::Borrowed { .. });
    }

    fn part_waits_for_work_and_a_time_out_writes_nothing(gpu: &Gpu) {
        let (host, event) = (gpu.context.host_buffer::<u32>(2)?, gpu.context.event());
        let (promise, short) = (event.promise()?, Duration::from_millis(5));
        gpu.stream.wait(&event)?;
        gpu.stream.fill(&host.slice(1..)?, 7)?;
        assert_error!(host.write_at_timeout(0, &[1], short), Error::Timeout { .. });
        assert_error!(
            host.read_at_timeout(0, &mut [0], short),
            Error::Timeout { .. }
        );
        promise.signal();
        gpu.assert_values(&host.read()?, &[0, 7]);
    }

    fn part_that_failed_work_should_have_written_is_an_error_until_overwritten(gpu: &Gpu) {
        let host = gpu.context.host_buffer::<u32>(4)?;
        fail(&gpu.context.stream()?, &host.slice(1..3)?);
        host.read_at(0, &mut [0])?;
        assert_error!(host.read_at(1, &mut [0]), _, "no luck");
        host.write_at(1, &[5])?;
        assert_error!(host.read(), _, "no luck");
        host.write_at(2, &[6])?;
        gpu.assert_values(&gpu.stream.download(&host)?, &[0, 5, 6, 0]);
    }

    fn large_transfers_keep_their_order_and_alignment(gpu: &Gpu) {
        transfer_both_ways(gpu)?;
    }

    fn upload_goes_ahead_while_held_work_has_every_staging_slot(gpu: &Gpu) {
        let (event, held) = (gpu.context.event(), gpu.context.stream()?);
        let promise = event.promise()?;
        held.wait(&event)?;
        let upload = |value| held.upload(&vec![value; 300_000]);
        let buffers = (0..30u8).map(upload).collect::<Result<Vec<_>>>()?;
        transfer_both_ways(gpu)?;
        promise.signal();
        for (value, buffer) in (0..).zip(&buffers) {
            gpu.assert_values(&held.download(&buffer.slice(299_990..)?)?, &[value; 10]);
        }
    }
);

#[test]
fn worker_without_host_pointers_copies_through_its_own_staging_memory() -> Result<()> {
    let builder = ze_isolate::Builder::new().driver(driver());
    let gpu = Gpu::of(builder.env("ZE_SAFE_WITHOUT", "host-pointers").spawn()?)?;
    mix_accesses_to_each_kind(&gpu)?;
    transfer_both_ways(&gpu)
}

#[test]
fn guard_points_to_pages_that_the_worker_can_write_only_after_the_opt_in() -> Result<()> {
    let is_in_shared_file = |elements: &[u8]| {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let mut mappings = maps.lines().filter(|it| it.contains("ze-host-memory"));
        mappings.any(|it| it.starts_with(&format!("{:x}-", elements.as_ptr().addr())))
    };
    // The validation layer refuses the flag with which a worker shares its pages.
    let builder = ze_isolate::Builder::new().env("ZE_ENABLE_VALIDATION_LAYER", "0");
    let gpu = Gpu::of(builder.driver(driver()).spawn()?)?;
    let host = gpu.context.host_buffer::<u8>(100)?;
    assert!(!is_in_shared_file(&host.read()?) && !is_in_shared_file(&host.write()?));
    // SAFETY: no work runs, and the test doesn't fork.
    unsafe { host.lend_pages() };
    assert!(is_in_shared_file(&host.read()?) && is_in_shared_file(&host.write()?));
    Ok(())
}
