//! Memory that the driver maps, migrates and evicts.

use std::collections::BTreeSet;
use std::io::{Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use walkdir::WalkDir;
use ze_safe::{Engine, Error, Result};
use ze_workspace::{Gpu, Mode, assert_error, skip};

use crate::{BOTH_MODES, KERNELS, NO_VALIDATION, card, in_both_modes, on_card};

#[test]
fn region_copy_on_the_copy_engine_keeps_its_slices_offsets() {
    in_both_modes(&[], |gpu| {
        let copies = gpu.context.stream_on(Engine::Copy)?;
        let (from, to) = (
            copies.upload(&Vec::from_iter(0..200u8))?,
            copies.upload(&[0u8; 200])?,
        );
        let (source, target) = (from.slice(35..47)?, to.slice(13..28)?);
        let mut expected = [0; 200];
        (expected[13], expected[14], expected[18], expected[19]) = (35, 36, 39, 40);
        copies.copy_region(source.region([4, 3]), target.region([5, 3]), [2, 2])?;
        gpu.assert_values(&copies.download(&to)?, &expected);

        // With driver 22.43, only a queue uses the copy engine.
        copies.fill(&to, 0)?;
        let mut recorder = gpu.context.recorder_on(Engine::Copy);
        recorder.copy_region(source.region([4, 3]), target.region([5, 3]), [2, 2])?;
        let queue = gpu.context.queue_on(Engine::Copy)?;
        queue.submit(&recorder.finish()?)?;
        gpu.assert_values(&copies.download(&to)?, &expected);
        Ok(())
    });
}

#[test]
fn fills_and_copies_of_several_kernels_go_on_when_the_drivers_heap_fills_up() {
    in_both_modes(&[], |gpu| {
        let (bytes, copy) = (
            gpu.stream.upload(&[0u8; 300])?,
            gpu.stream.upload(&[0u8; 300])?,
        );
        // The driver uses a separate kernel for each unaligned end of a range. The sizes vary,
        // because otherwise the driver would reuse the arguments that it has stored.
        for round in 0..1000 {
            let range = 1 + round % 3..299 - round % 97;
            let (from, to) = (bytes.slice(range.clone())?, copy.slice(range)?);
            gpu.stream.fill(&from, round as u8)?;
            gpu.stream.copy(&from, &to)?;
        }
        gpu.assert_values(&gpu.stream.download(&copy)?[1..269], &[999u32 as u8; 268]);
        Ok(())
    });
}

#[test]
fn host_allocation_of_any_absurd_size_is_refused() {
    in_both_modes(&[], |gpu| {
        for bits in 44..63 {
            let (context, len) = (&gpu.context, 1 << bits);
            assert_error!(context.host_buffer::<u8>(len), Error::OutOfMemory { .. });
            assert_error!(context.shared_buffer::<u8>(len), Error::OutOfMemory { .. });
            assert_error!(context.device_buffer::<u8>(len), Error::OutOfMemory { .. });
        }
        gpu.runtime.health()
    });
}

#[test]
fn system_calls_can_use_the_bytes_of_a_shared_buffers_guards() {
    in_both_modes(&[], |gpu| {
        let (add, sum) = (gpu.kernel(KERNELS, "add")?, gpu.kernel(KERNELS, "sum")?);
        let (shared, out) = (
            gpu.context.shared_buffer::<u32>(4)?,
            gpu.stream.upload(&[0u32; 4])?,
        );
        let mut file = tempfile::tempfile().unwrap();
        gpu.stream.launch(&add, 4, (&shared, 7u32))?;
        {
            let guard = shared.read()?;
            // A kernel that reads the buffer while the guard is held migrates its pages back to the
            // device.
            gpu.stream.launch(&sum, 4, (&shared, &shared, &out))?;
            gpu.stream.synchronize()?;
            file.write_all(bytemuck::cast_slice(&guard)).unwrap();
        }
        gpu.stream.launch(&add, 4, (&shared, 1u32))?;
        file.rewind().unwrap();
        file.read_exact(bytemuck::cast_slice_mut(&mut shared.write()?))
            .unwrap();
        gpu.assert_values(&gpu.stream.download(&shared)?, &[7; 4]);
        Ok(())
    });
}

#[test]
fn shared_buffers_migrate_on_several_threads_and_both_engines_at_once() {
    in_both_modes(&[("ZE_CARD_DELAY_US", "200")], |gpu| {
        let there_and_back = |engine| -> Result<()> {
            let context = gpu.context.device().context()?;
            let (stream, shared) = (context.stream_on(engine)?, context.shared_buffer(4)?);
            for value in 0..100u8 {
                stream.fill(&shared, value)?;
                match value % 2 {
                    0 => assert_eq!(*shared.read()?, [value; 4]),
                    _ => assert_eq!(*shared.write()?, [value; 4]),
                }
            }
            Ok(())
        };
        thread::scope(|scope| {
            let engines = [Engine::Copy, Engine::Compute, Engine::Copy, Engine::Compute];
            let threads = engines.map(|engine| scope.spawn(move || there_and_back(engine)));
            threads.into_iter().try_for_each(|it| it.join().unwrap())
        })
    });
}

#[test]
fn evicted_buffer_is_still_reached_through_a_pointer_table() {
    in_both_modes(&[], |gpu| {
        let add = gpu.kernel(KERNELS, "add_through_table")?;
        for len in [1, 8 << 20] {
            let buffer = gpu.context.device_buffer::<u32>(len)?;
            let table = gpu.stream.pointer_table(&[&buffer])?;
            buffer.make_resident()?;
            gpu.stream.launch(&add, 1, (&table, 1u32))?;
            buffer.evict()?;
            gpu.stream.launch(&add, 1, (&table, 2u32))?;
            gpu.assert_values(&gpu.stream.download(&buffer.slice(..1)?)?, &[3]);
        }
        Ok(())
    });
}

#[test]
fn freeing_a_resident_buffer_leaves_its_neighbours_reachable() {
    in_both_modes(&[], |gpu| {
        let add = gpu.kernel(KERNELS, "add_through_table")?;
        // The driver has a pool for each of these sizes.
        for len in [1, 8 << 10, 128 << 10] {
            let neighbour = gpu.context.device_buffer::<u32>(len)?;
            let resident = gpu.context.device_buffer::<u32>(len)?;
            let table = gpu.stream.pointer_table(&[&neighbour])?;
            resident.make_resident()?;
            gpu.stream.launch(&add, 1, (&table, 1u32))?;
            drop(resident);
            gpu.context.trim()?;
            gpu.stream.launch(&add, 1, (&table, 2u32))?;
            gpu.stream.synchronize()?;
            gpu.assert_values(&gpu.stream.download(&neighbour.slice(..1)?)?, &[3]);
        }
        Ok(())
    });
}

#[test]
fn buffer_that_was_made_resident_many_times_can_be_freed() {
    // glibc then overwrites freed memory, so that the driver crashes if it reads any.
    in_both_modes(&[("MALLOC_PERTURB_", "165")], |gpu| {
        for len in [1, 8 << 20] {
            let buffer = gpu.context.device_buffer::<u32>(len)?;
            (0..100).try_for_each(|_| buffer.make_resident())?;
            drop(buffer);
            gpu.context.trim()?;
            gpu.assert_values(&gpu.stream.download(&gpu.stream.upload(&[7])?)?, &[7]);
        }
        Ok(())
    });
}

#[test]
fn telemetry_works_with_the_old_way_to_enable_sysman() {
    in_both_modes(&[("ZES_ENABLE_SYSMAN", "1")], |gpu| {
        let telemetry = gpu.context.device().telemetry()?;
        // 22.43 reads a device's memory use only through Intel's own build of i915.
        assert!(!telemetry.memory.is_empty() || card().unwrap() == "old");
        Ok(())
    });
}

/// Intel's driver closes one descriptor twice as Sysman starts.
#[test]
fn first_telemetry_closes_none_of_a_workers_descriptors() {
    on_card(&[], || {
        for _ in 0..20 {
            let gpu = Gpu::new(Mode::Isolated)?;
            let (context, stream) = (&gpu.context, &gpu.stream);
            let mut buffers = Vec::new();
            thread::scope(|scope| {
                let reader = scope.spawn(|| context.device().telemetry());
                // Each of these takes the worker's lowest free descriptors.
                while !reader.is_finished() && buffers.len() < 200 {
                    buffers.push(context.exportable_buffer::<u32>(1)?);
                }
                match reader.join().unwrap() {
                    Err(Error::Unsupported { .. }) if card().unwrap() == "old" => Ok(()),
                    read => read.map(drop),
                }
            })?;
            for (buffer, value) in buffers.iter().zip(1..) {
                stream.fill(buffer, value)?;
                assert_eq!(stream.download(buffer)?, [value]);
            }
            // The card keeps one descriptor for each dma-buf.
            let worker = gpu.runtime.worker_id().unwrap();
            let files = fs::read_dir(format!("/proc/{worker}/fd")).unwrap();
            let dma_bufs = files.filter_map(|it| {
                let path = it.ok()?.path();
                let is_dma_buf = (fs::read_link(&path).ok()?.to_str()?).contains("dma-buf");
                is_dma_buf.then(|| fs::metadata(path).unwrap().ino())
            });
            assert_eq!(BTreeSet::from_iter(dma_bufs).len(), buffers.len());
        }
        Ok(())
    });
}

/// Intel's driver keeps a freed host allocation for reuse, even if its pages were ours.
#[test]
fn host_memory_that_the_driver_reuses_is_still_mapped() {
    in_both_modes(&[NO_VALIDATION], |gpu| {
        for round in 1..=4u32 {
            let host = gpu.context.host_buffer::<u32>(32)?;
            gpu.stream.fill(&host, round)?;
            gpu.assert_values(&host.read()?, &[round; 32]);
            drop(host);
            gpu.context.trim()?;
        }
        Ok(())
    });
}

#[test]
fn dropped_exportable_buffers_leave_no_descriptors_open() {
    in_both_modes(&[], |gpu| {
        let process = gpu.runtime.worker_id().unwrap_or(std::process::id());
        let count_after = |buffers| {
            for _ in 0..buffers {
                gpu.context.exportable_buffer::<u32>(1000)?;
            }
            gpu.context.trim()?;
            Ok::<_, Error>(fs::read_dir(format!("/proc/{process}/fd")).unwrap().count())
        };
        let (before, after) = (count_after(1)?, count_after(20)?);
        assert!(after <= before, "{before} descriptors became {after}");
        Ok(())
    });
}

#[test]
fn capacity_of_a_growable_buffer_decides_on_64_bit_addressing() {
    on_card(&[], || {
        if card().as_deref() != Some("a770") {
            skip("only an A770 has both growable buffers and kernels with 32-bit offsets");
            return Ok(());
        }
        let cache = tempfile::tempdir().unwrap();
        let builder = ze_isolate::Builder::new().cache(Some(cache.path().into()));
        let gpu = Gpu::of(builder.spawn()?)?;
        let (saxpy, x) = (
            gpu.kernel("saxpy", "saxpy")?,
            gpu.stream.upload(&[1f32, 2.0])?,
        );
        // Says for each binary that has been built whether it addresses any buffer through a surface.
        let surfaces_after_launch = |capacity| {
            let mut buffer = gpu.context.growable_buffer::<f32>(capacity)?;
            buffer.resize(2)?;
            gpu.stream.launch(&saxpy, 2, (3f32, &x, &buffer, 2u32))?;
            assert_eq!(gpu.stream.download(&buffer)?, [3.0, 6.0]);
            let files = WalkDir::new(cache.path()).into_iter().flatten();
            let files = files.filter_map(|it| fs::read(it.path()).ok());
            let texts = files.map(|it| String::from_utf8_lossy(&it).into_owned());
            let binaries = texts.filter(|it| it.contains("addrmode:"));
            let has_surface = |it: String| it.contains("stateful") || it.contains("bindless");
            let mut surfaces = Vec::from_iter(binaries.map(has_surface));
            surfaces.sort();
            Ok::<_, Error>(surfaces)
        };
        assert_eq!(surfaces_after_launch(1 << 29)?, [true]);
        assert_eq!(surfaces_after_launch(1 << 30)?, [false, true]);
        Ok(())
    });
}

/// Intel's driver keeps a freed allocation in a cache for ten seconds. If a kernel that could reach it
/// is unfinished then, the driver defers the free. Two calls of `zeContextDestroy` would both wait for
/// that kernel, and then both free the allocation.
#[test]
fn contexts_close_while_the_driver_has_deferred_frees() {
    let run = |mode| -> Result<()> {
        let gpu = Gpu::new(mode)?;
        let (add, device) = (
            gpu.kernel(KERNELS, "add_through_table")?,
            gpu.context.device(),
        );
        let sum = gpu.stream.upload(&[0u32])?;
        let table = gpu.stream.pointer_table(&[&sum])?;
        let cached = (0..32).map(|_| gpu.context.device_buffer::<u8>(4 << 20));
        let cached = cached.collect::<Result<Vec<_>>>()?;
        gpu.stream.launch(&add, 1, (&table, 1u32))?;
        gpu.stream.synchronize()?;
        drop(cached);
        gpu.context.trim()?;

        thread::sleep(Duration::from_millis(9900));
        (0..50).try_for_each(|_| gpu.stream.launch(&add, 1, (&table, 1u32)))?;
        let finished = gpu.stream.record()?;
        let close_contexts = || -> Result<()> {
            while !finished.is_done()? {
                drop(device.context()?);
                thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        };
        thread::scope(|scope| {
            let other = scope.spawn(close_contexts);
            close_contexts().and(other.join().unwrap())
        })?;
        gpu.assert_values(&gpu.stream.download(&sum)?, &[51]);
        gpu.runtime.health()
    };
    // glibc then overwrites freed memory, and the launches take a second in all.
    let variables = [("MALLOC_PERTURB_", "165"), ("ZE_CARD_DELAY_US", "40000")];
    on_card(&variables, || {
        thread::scope(|scope| {
            let threads = BOTH_MODES.map(|mode| scope.spawn(move || run(mode)));
            threads.into_iter().try_for_each(|it| it.join().unwrap())
        })
    });
}
