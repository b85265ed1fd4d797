//! Buffers that grow and shrink in place.

use std::time::Duration;

use ze_safe::{Buffer, DriverChoice, Engine, Error, GrowableBuffer, Result};
use ze_workspace::{Gpu, assert_error, eventually, in_both_modes, skip, test_driver};

use crate::crash::crash;
use crate::{KERNELS, count_up};

const MIB: usize = 1 << 20;
/// The words in one of the first pieces of memory that are mapped.
const PIECE: usize = 2 * MIB / 4;

/// Returns `None` on the one driver that has no virtual memory, after checking its error.
pub fn growable<T: bytemuck::Pod>(gpu: &Gpu, capacity: usize) -> Result<Option<GrowableBuffer<T>>> {
    let buffer = gpu.context.growable_buffer(capacity);
    if test_driver() != "old" {
        return buffer.map(Some);
    }
    assert_error!(buffer, Error::Unsupported { .. }, "23.26");
    skip("this driver has no virtual memory");
    Ok(None)
}

/// The four words on each side of the boundary between two pieces.
fn around(buffer: &Buffer<u32>, boundary: usize) -> Result<Buffer<u32>> {
    buffer.slice(boundary - 4..boundary + 4)
}

in_both_modes!(
    fn contents_and_address_stay_as_the_buffer_grows(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 64 * PIECE)? else {
            return Ok(());
        };
        assert_eq!((buffer.len(), buffer.capacity()), (0, 64 * PIECE));
        buffer.resize(3)?;
        gpu.stream.write(&buffer, &[1, 2, 3])?;
        let first = buffer.slice(..)?;
        let table = gpu.stream.pointer_table(&[&buffer.slice(1..)?, &buffer])?;

        buffer.resize(2 * PIECE + 1)?;
        let add = gpu.kernel(KERNELS, "add_through_table")?;
        gpu.stream.launch(&add, 2, (&table, 10u32))?;
        gpu.assert_values(&gpu.stream.download(&first)?, &[11, 12, 3]);
        let mut expected = vec![0; 2 * PIECE + 1];
        expected[..3].copy_from_slice(&[11, 12, 3]);
        gpu.assert_values(&gpu.stream.download(&buffer)?, &expected);
    }

    fn every_kind_of_work_spans_the_pieces(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 3 * PIECE)? else {
            return Ok(());
        };
        buffer.resize(3 * PIECE)?;
        let (first, second) = (around(&buffer, PIECE)?, around(&buffer, 2 * PIECE)?);
        let add = gpu.kernel(KERNELS, "add")?;
        for stream in [&gpu.stream, &gpu.context.stream_on(Engine::Copy)?] {
            stream.write(&first, &count_up(8))?;
            stream.fill(&second, 7)?;
            gpu.stream.launch(&add, 8, (&second, 1u32))?;
            gpu.assert_values(&stream.download(&second)?, &[8; 8]);
            stream.copy(&first, &second)?;
            gpu.assert_values(&stream.download(&second)?, &count_up(8));

            stream.fill(&second, 9)?;
            stream.copy_region(first.region([2, 4]), second.region([2, 4]), [1, 4])?;
            gpu.assert_values(&stream.download(&second)?, &[0, 9, 2, 9, 4, 9, 6, 9]);
        }
        buffer.evict()?;
        buffer.make_resident()?;
        gpu.assert_values(&gpu.stream.download(&first)?, &count_up(8));
    }

    fn list_with_the_whole_buffer_follows_its_length(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 8 * PIECE)? else {
            return Ok(());
        };
        // The kernel writes the byte at an index that the list has been given in advance.
        let (poke, queue) = (gpu.kernel(KERNELS, "poke")?, gpu.context.queue()?);
        let ends = [1, 2, PIECE + 1, 5 * PIECE, 3, 4 * PIECE + 9];
        let record = |end: usize| {
            let mut recorder = gpu.context.recorder();
            recorder.launch(&poke, 1, (&buffer, 4 * (end as u64 - 1), 5u8))?;
            recorder.finish()
        };
        let lists = Result::<Vec<_>>::from_iter(ends.map(record))?;
        for (end, list) in ends.into_iter().zip(&lists) {
            buffer.resize(end)?;
            queue.submit(list)?;
            gpu.assert_values(&gpu.stream.download(&buffer.slice(end - 1..)?)?, &[5]);
        }

        let (is_null, out) = (gpu.kernel(KERNELS, "is_null")?, gpu.stream.upload(&[9u32])?);
        let mut recorder = gpu.context.recorder();
        recorder.launch(&is_null, 1, (&buffer, &out))?;
        let list = recorder.finish()?;
        for len in [0, 1, 0] {
            buffer.resize(len)?;
            queue.submit(&list)?;
            gpu.assert_values(&gpu.stream.download(&out)?, &[u32::from(len == 0)]);
        }
    }

    fn recorded_copy_survives_the_unmapping_of_other_pieces(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 4 * PIECE)? else {
            return Ok(());
        };
        buffer.resize(4 * PIECE)?;
        let (head, out) = (buffer.slice(..8)?, gpu.context.device_buffer(8)?);
        let (mut recorder, queue) = (gpu.context.recorder(), gpu.context.queue()?);
        recorder.copy(&head, &out)?;
        let list = recorder.finish()?;
        for len in [3 * PIECE, 8, 2 * PIECE] {
            queue.submit(&list)?;
            buffer.resize(len)?;
            gpu.stream.fill(&head, len as u32)?;
            queue.submit(&list)?;
            gpu.assert_values(&gpu.stream.download(&out)?, &[len as u32; 8]);
        }
    }

    fn buffers_shrink_while_other_contexts_submit(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 4 * PIECE)? else {
            return Ok(());
        };
        let busy = || {
            let stream = gpu.context.device().context()?.stream()?;
            let word = stream.upload(&[0u32])?;
            (1..=300).try_for_each(|value| stream.fill(&word, value))?;
            stream.download(&word)
        };
        std::thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(busy));
            while !threads.iter().all(|it| it.is_finished()) {
                buffer.resize(4 * PIECE)?;
                buffer.resize(0)?;
            }
            for thread in threads {
                gpu.assert_values(&thread.join().unwrap()?, &[300]);
            }
            Ok::<_, Error>(())
        })?;
    }

    fn bytes_that_come_back_are_zero(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 2 * PIECE)? else {
            return Ok(());
        };
        for len in [8, PIECE + 8] {
            buffer.resize(len)?;
            gpu.stream.fill(&buffer, 7)?;
            for step in [5, 2, 4, len] {
                buffer.resize(step)?;
            }
            // A write to a part of the new bytes must not leave the others as they were.
            gpu.stream.write(&buffer.slice(3..4)?, &[1])?;
            let mut expected = vec![0; len];
            expected[..4].copy_from_slice(&[7, 7, 0, 1]);
            gpu.assert_values(&gpu.stream.download(&buffer)?, &expected);
        }
    }

    fn work_beyond_the_end_is_refused_until_the_buffer_grows_again(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 2 * PIECE)? else {
            return Ok(());
        };
        buffer.set_label("cache");
        buffer.resize(PIECE + 4)?;
        let (stream, queue) = (&gpu.stream, gpu.context.queue()?);
        let (all, tail) = (buffer.slice(..)?, around(&buffer, PIECE)?);
        let add = gpu.kernel(KERNELS, "add")?;
        let add_through_table = gpu.kernel(KERNELS, "add_through_table")?;
        let record = |buffer: &GrowableBuffer<u32>| {
            let mut recorder = gpu.context.recorder();
            recorder.launch(&add, 1, (buffer, 1u32))?;
            recorder.fill(&tail, 3)?;
            recorder.finish()
        };
        let early = (record(&buffer)?, stream.pointer_table(&[&tail])?);

        buffer.resize(4)?;
        let late = (record(&buffer)?, stream.pointer_table(&[&tail])?);
        let refused = [
            stream.fill(&tail, 1),
            stream.write(&tail, &[1; 8]),
            stream.write(&all, &vec![1; PIECE + 4]),
            stream.write_with(&tail, |_, _| Ok(())),
            stream.download(&tail).map(drop),
            stream.checkpoint(&[&tail]),
            stream.launch(&add, 8, (&tail, 1u32)),
            stream.launch(&add_through_table, 1, (&early.1, 1u32)),
            queue.submit(&early.0).map(drop),
            queue.submit(&late.0).map(drop),
        ];
        for result in refused {
            assert_error!(
                result,
                Error::Invalid { .. },
                "\"cache\"",
                "shrunk to 16 bytes"
            );
        }
        gpu.assert_values(&stream.download(&buffer)?, &[0; 4]);

        buffer.resize(PIECE + 4)?;
        for (list, table) in [early, late] {
            queue.submit(&list)?;
            stream.launch(&add_through_table, 1, (&table, 1u32))?;
            gpu.assert_values(&stream.download(&tail)?, &[4, 3, 3, 3, 3, 3, 3, 3]);
        }
    }

    fn shrinking_comes_after_the_work_on_those_pages(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 2 * PIECE)? else {
            return Ok(());
        };
        let (add, out) = (gpu.kernel(KERNELS, "add")?, gpu.context.device_buffer(8)?);
        let submit = |buffer: &mut GrowableBuffer<u32>| {
            buffer.resize(2 * PIECE)?;
            gpu.stream
                .launch(&add, 8, (&around(buffer, PIECE)?, 6u32))?;
            gpu.stream.copy(&around(buffer, PIECE)?, &out)
        };
        submit(&mut buffer)?;
        buffer.resize(1)?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[6; 8]);

        let event = gpu.context.event();
        let promise = event.promise()?;
        gpu.stream.fill(&out, 0)?;
        gpu.stream.wait(&event)?;
        submit(&mut buffer)?;
        let mapped = gpu.context.memory_usage()?.reserved;
        let result = buffer.resize_timeout(1, Duration::from_millis(20));
        assert_error!(result, Error::Timeout { .. });
        assert_eq!(buffer.len(), 1);
        assert_eq!(gpu.context.memory_usage()?.reserved, mapped);
        promise.signal();
        buffer.resize(1)?;
        assert_eq!(
            gpu.context.memory_usage()?.reserved,
            mapped - 2 * MIB as u64
        );
        gpu.assert_values(&gpu.stream.download(&out)?, &[6; 8]);
    }

    fn growing_does_not_wait_even_after_a_shrink_has_timed_out(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 2 * PIECE)? else {
            return Ok(());
        };
        buffer.resize(PIECE + 4)?;
        let (tail, out) = (around(&buffer, PIECE)?, gpu.context.device_buffer(8)?);
        let event = gpu.context.event();
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        gpu.stream.fill(&buffer, 6)?;
        gpu.stream.copy(&tail, &out)?;
        let result = buffer.resize_timeout(1, Duration::from_millis(10));
        assert_error!(result, Error::Timeout { .. });
        buffer.resize(3)?;
        promise.signal();
        gpu.assert_values(&gpu.stream.download(&buffer)?, &[6, 0, 0]);
        gpu.assert_values(&gpu.stream.download(&out)?, &[6; 8]);
    }

    fn memory_is_counted_by_length_and_errors_change_nothing(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u8>(gpu, 1 << 40)? else {
            return Ok(());
        };
        let usage = || {
            (gpu.context.memory_usage()).map(|it| [it.in_use, it.reserved].map(|it| it as usize))
        };
        assert_eq!(usage()?, [0, 0]);
        buffer.resize(3 * MIB)?;
        assert_eq!(usage()?, [3 * MIB, 4 * MIB]);

        let device = gpu.context.device().name();
        assert_error!(buffer.resize(1 << 40), Error::OutOfMemory { .. }, device);
        assert_error!(
            buffer.resize(usize::MAX),
            Error::Invalid { .. },
            "capacity is"
        );
        gpu.context.set_memory_limit(Some(5 * MIB as u64))?;
        assert_error!(buffer.resize(6 * MIB), Error::OutOfMemory { .. }, "limit");
        assert_eq!((buffer.len(), usage()?), (3 * MIB, [3 * MIB, 4 * MIB]));
        for capacity in [1 << 60, usize::MAX] {
            let result = gpu.context.growable_buffer::<u32>(capacity);
            assert_error!(result, Error::OutOfMemory { .. }, "address space");
        }

        buffer.resize(1)?;
        assert_eq!(usage()?, [1, 2 * MIB]);
        drop(buffer);
        assert_eq!(usage()?, [0, 0]);
        let mut nothing = gpu.context.growable_buffer::<()>(9)?;
        nothing.resize(9)?;
        assert_eq!(gpu.stream.download(&nothing)?, [(); 9]);
    }

    fn kernel_that_was_recorded_early_reaches_beyond_4_gib(gpu: &Gpu) {
        if test_driver() != "cpu" {
            skip("only the CPU device zeroes 4 GiB without touching it");
            return Ok(());
        }
        let (len, mut buffer) = (
            (4 << 30) + 2 * MIB,
            gpu.context.growable_buffer::<u8>(5 << 30)?,
        );
        buffer.resize(1)?;
        let mut recorder = gpu.context.recorder();
        recorder.launch(
            &gpu.kernel(KERNELS, "poke")?,
            1,
            (&buffer, len as u64 - 1, 7u8),
        )?;
        let list = recorder.finish()?;
        buffer.resize(len)?;
        gpu.context.queue()?.submit(&list)?;
        assert_eq!(gpu.stream.download(&buffer.slice(len - 2..)?)?, [0, 7]);
    }

    fn cpu_device_stops_a_kernel_at_the_present_end(gpu: &Gpu) {
        if test_driver() != "cpu" {
            skip("only the CPU device checks a kernel's accesses");
            return Ok(());
        }
        let (mut buffer, poke) = (
            gpu.context.growable_buffer::<u8>(99)?,
            gpu.kernel(KERNELS, "poke")?,
        );
        let mut poke_with_len = |len| {
            buffer.resize(len)?;
            gpu.stream.launch(&poke, 1, (&buffer, 9u64, 1u8))?;
            gpu.stream.synchronize()
        };
        poke_with_len(10)?;
        assert_error!(
            poke_with_len(9),
            Error::DeviceLost { .. },
            "9 bytes of device memory"
        );
        gpu.runtime.recover()?;
    }

    fn list_that_fills_the_buffer_before_a_kernel_gets_all_of_it_runs_after_a_recovery(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, PIECE)? else {
            return Ok(());
        };
        let (poke, queue) = (gpu.kernel(KERNELS, "poke")?, gpu.context.queue()?);
        buffer.resize(4)?;
        let record = |filled: usize, fills_first: bool| {
            let mut recorder = gpu.context.recorder();
            if fills_first {
                recorder.fill(&buffer.slice(..filled)?, 1)?;
            }
            recorder.launch(&poke, 1, (&buffer, 4u64, 5u8))?;
            if !fills_first {
                recorder.fill(&buffer.slice(..filled)?, 1)?;
            }
            recorder.finish()
        };
        let (partly, too_late, wholly) = (record(3, true)?, record(4, false)?, record(4, true)?);
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(queue.submit(&partly), Error::ContentsLost { .. }, "12..16");
        assert_error!(queue.submit(&too_late), Error::ContentsLost { .. }, "0..16");
        queue.submit(&wholly)?;
        gpu.assert_values(&gpu.stream.download(&buffer)?, &[1, 5, 1, 1]);
    }

    fn recovery_keeps_the_length_and_what_was_saved_within_it(gpu: &Gpu) {
        let Some(mut buffer) = growable::<u32>(gpu, 2 * PIECE)? else {
            return Ok(());
        };
        let (stream, queue) = (&gpu.stream, gpu.context.queue()?);
        let mut scratch = gpu.context.growable_buffer::<u32>(99)?;
        scratch.mark_as_scratch()?;
        scratch.resize(3)?;
        stream.fill(&scratch, 5)?;
        buffer.resize(PIECE + 4)?;
        stream.write(&buffer.slice(..8)?, &count_up(8))?;
        let tail = around(&buffer, PIECE)?;
        stream.checkpoint(&[&buffer.slice(..8)?, &tail])?;
        let (mut recorder, table) = (gpu.context.recorder(), stream.pointer_table(&[&tail])?);
        let add = gpu.kernel(KERNELS, "add_through_table")?;
        recorder.fill(&tail, 1)?;
        recorder.launch(&add, 1, (&table, 1u32))?;
        let list = recorder.finish()?;
        buffer.resize(4)?;
        buffer.resize(6)?;
        stream.synchronize()?;

        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&stream.download(&scratch)?, &[0; 3]);
        gpu.assert_values(&stream.download(&buffer.slice(..4)?)?, &count_up(4));
        assert_error!(
            stream.download(&buffer),
            Error::ContentsLost { .. },
            "16..24"
        );
        assert_error!(queue.submit(&list), Error::Invalid { .. }, "shrunk");
        buffer.resize(4)?;
        buffer.resize(PIECE + 4)?;
        gpu.assert_values(&stream.download(&buffer.slice(2..6)?)?, &[2, 3, 0, 0]);
        queue.submit(&list)?;
        gpu.assert_values(&stream.download(&tail)?, &[2, 1, 1, 1, 1, 1, 1, 1]);
    }
);

/// Starts a worker with the CPU device, which has this fault.
fn with_fault(rule: &str) -> Result<Gpu> {
    let builder = ze_isolate::Builder::new().driver(DriverChoice::Cpu);
    Gpu::of(builder.env("ZE_CPU_FAULTS", rule).spawn()?)
}

#[test]
fn growth_that_a_crash_interrupts_is_not_counted_after_the_recovery() -> Result<()> {
    let gpu = with_fault("zeVirtualMemMap#2=exit")?;
    let mut buffer = gpu.context.growable_buffer::<u8>(64 * MIB)?;
    buffer.resize(1)?;
    assert_error!(buffer.resize(64 * MIB), Error::Crashed { .. });
    gpu.runtime.recover()?;
    assert_eq!(buffer.len(), 1);
    assert_eq!(gpu.context.memory_usage()?.reserved, 2 * MIB as u64);
    Ok(())
}

#[test]
fn device_that_is_lost_while_a_buffer_is_dropped_is_reported() -> Result<()> {
    let gpu = with_fault("zeVirtualMemUnmap#1=device_lost")?;
    gpu.context.growable_buffer::<u8>(1)?.resize(1)?;
    assert!(eventually(|| gpu.runtime.health().is_err()));
    assert_error!(gpu.runtime.health(), Error::DeviceLost { .. });
    Ok(())
}
