//! Buffers that two runtimes share as dma-bufs.

#![allow(unsafe_code, reason = "the tests take turns with shared memory")]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ze_safe::{Buffer, Error, Result};
use ze_workspace::{Gpu, Mode, alone, assert_error, eventually, in_both_modes, skip, test_driver};

use crate::crash::crash;
use crate::{KERNELS, count_up};

fn export(buffer: &Buffer<u32>) -> Result<OwnedFd> {
    // SAFETY: each test waits for one side's work before the other uses the memory.
    unsafe { buffer.export_dma_buf() }
}

fn import(gpu: &Gpu, file: impl AsFd, len: usize) -> Result<Buffer<u32>> {
    // SAFETY: as in `export`.
    unsafe { gpu.context.import_dma_buf(file, len) }
}

/// Counts the descriptors for the same file, in this process and in the runtimes' workers.
fn descriptors_of(file: &File, gpus: [&Gpu; 2]) -> usize {
    let identity = |it: fs::Metadata| (it.dev(), it.ino());
    let workers = gpus.iter().filter_map(|it| it.runtime.worker_id());
    let folders = workers
        .chain([std::process::id()])
        .map(|id| format!("/proc/{id}/fd"));
    let entries = folders.flat_map(|it| fs::read_dir(it).unwrap().flatten());
    let files = entries
        .filter_map(|it| fs::metadata(it.path()).ok())
        .map(identity);
    files
        .filter(|&it| it == identity(file.metadata().unwrap()))
        .count()
}

fn assert_shows_no_other_buffer(gpu: &Gpu) -> Result<()> {
    let (other, mut earlier) = (Gpu::new(Mode::Isolated)?, Vec::new());
    for value in 1..=4 {
        let _neighbour = gpu.stream.upload(&[!0u32; 4])?;
        let buffer = gpu.context.exportable_buffer::<u32>(4)?;
        gpu.assert_values(&gpu.stream.download(&buffer)?, &[0; 4]);
        gpu.stream.fill(&buffer, value)?;
        earlier.push((value, File::from(export(&buffer)?)));
        drop(buffer);
        gpu.context.trim()?;
    }
    for (value, file) in earlier {
        let mut expected = vec![0; file.metadata().unwrap().len() as usize / 4];
        expected[..4].fill(value);
        let all = import(&other, &file, expected.len())?;
        gpu.assert_values(&other.stream.download(&all)?, &expected);
    }
    Ok(())
}

#[test]
fn dma_buf_never_shows_another_buffer_on_a_driver_that_caches_exported_memory() -> Result<()> {
    let builder = ze_isolate::Builder::new().driver(ze_workspace::driver());
    let runtime = builder.env("ZE_SAFE_WITHOUT", "physical-exports").spawn()?;
    assert_shows_no_other_buffer(&Gpu::of(runtime)?)
}

in_both_modes!(
    fn two_runtimes_see_each_others_writes_and_leak_no_descriptor(gpu: &Gpu) {
        let other = Gpu::new(Mode::Isolated)?;
        for (exporter, importer) in [(gpu, &other), (&other, gpu)] {
            let original = exporter.context.exportable_buffer::<u32>(1000)?;
            exporter.stream.write(&original, &count_up(1000))?;
            let file = File::from(export(&original)?);
            let imported = import(importer, &file, 1000)?;
            let add = importer.kernel(KERNELS, "add")?;
            importer.stream.launch(&add, 1000, (&imported, 5u32))?;
            importer.stream.synchronize()?;
            gpu.assert_values(&exporter.stream.download(&original)?, &count_up(1005)[5..]);

            exporter.stream.fill(&original, 9)?;
            drop((export(&original)?, original));
            exporter.context.trim()?;
            gpu.assert_values(&importer.stream.download(&imported)?, &[9; 1000]);
            drop(imported);
            importer.context.trim()?;
            assert!(eventually(|| descriptors_of(&file, [gpu, &other]) == 1));
        }
    }

    fn dma_buf_never_shows_another_buffer(gpu: &Gpu) {
        assert_shows_no_other_buffer(gpu)?;
    }

    fn dma_buf_can_be_imported_again_as_soon_as_its_buffer_is_dropped(gpu: &Gpu) {
        let file = export(&gpu.context.exportable_buffer(4)?)?;
        let add = gpu.kernel(KERNELS, "add")?;
        for _ in 0..10 {
            let buffer = import(gpu, &file, 4)?;
            // Under i915, resident memory is freed on another thread.
            buffer.make_resident()?;
            gpu.stream.launch(&add, 4, (&buffer, 1u32))?;
        }
        gpu.assert_values(&gpu.stream.download(&import(gpu, &file, 4)?)?, &[10; 4]);
    }

    fn export_waits_for_the_work_on_the_buffer_in_each_of_its_forms(gpu: &Gpu) {
        let (buffer, event) = (gpu.context.exportable_buffer(4)?, gpu.context.event());
        let (other, promise) = (Gpu::new(Mode::Isolated)?, event.promise()?);
        gpu.stream.wait(&event)?;
        gpu.stream.fill(&buffer, 7u32)?;
        // SAFETY: the other runtime reads the memory only after the fill.
        let (early, later) = unsafe {
            let timeout = Duration::from_millis(10);
            (
                buffer.export_dma_buf_timeout(timeout),
                buffer.export_dma_buf_async(),
            )
        };
        assert_error!(early, Error::Timeout { .. });
        promise.signal();
        let imported = import(&other, pollster::block_on(later)?, 4)?;
        gpu.assert_values(&other.stream.download(&imported)?, &[7; 4]);
    }

    fn bad_descriptors_and_lengths_are_named(gpu: &Gpu) {
        let buffer = gpu.context.exportable_buffer::<u32>(4)?;
        for refused in [
            buffer.slice(1..)?,
            buffer.slice(..0)?,
            gpu.stream.upload(&[1])?,
        ] {
            assert_error!(export(&refused), Error::Invalid { .. }, "exportable_buffer");
        }
        let (file, ordinary) = (export(&buffer)?, tempfile::tempfile().unwrap());
        ordinary.set_len(1 << 16).unwrap();
        for (result, text) in [
            (gpu.context.exportable_buffer(0), "empty"),
            (import(gpu, &file, 0), "empty"),
            (import(gpu, &file, 1 << 20), "can't import 4194304 bytes"),
            (import(gpu, io::pipe().unwrap().0, 1), "file has 0"),
            (import(gpu, &ordinary, 1), "not a dma-buf"),
            (import(gpu, &file, 4), "already has a buffer"),
        ] {
            assert_error!(result, Error::Invalid { .. }, text);
        }
        assert_eq!(descriptors_of(&ordinary, [gpu, gpu]), 1);
        let result = gpu.context.exportable_buffer::<u8>(1 << 50);
        assert_error!(result, Error::OutOfMemory { .. });
    }

    fn recovery_imports_the_same_memory_and_exports_new_memory(gpu: &Gpu) {
        let other = Gpu::new(Mode::Isolated)?;
        let (ours, theirs) = (
            gpu.context.exportable_buffer(2)?,
            other.context.exportable_buffer(2)?,
        );
        gpu.stream.fill(&ours, 1)?;
        other.stream.fill(&theirs, 2)?;
        let (old, file) = (import(&other, export(&ours)?, 2)?, export(&theirs)?);
        let imported = import(gpu, &file, 2)?;
        gpu.stream.synchronize()?;

        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(export(&ours), Error::ContentsLost { .. });
        gpu.stream.fill(&ours, 3)?;
        let new = import(&other, export(&ours)?, 2)?;
        gpu.assert_values(&other.stream.download(&old)?, &[1; 2]);
        gpu.assert_values(&other.stream.download(&new)?, &[3; 2]);

        assert_error!(gpu.stream.download(&imported), Error::ContentsLost { .. });
        gpu.stream.fill(&imported.slice(1..)?, 4)?;
        drop(imported);
        gpu.assert_values(&gpu.stream.download(&import(gpu, &file, 2)?)?, &[2, 4]);
        gpu.assert_values(&other.stream.download(&theirs)?, &[2, 4]);
    }
);

/// This fills the device, so it can't share a process with other tests.
#[test]
fn import_takes_the_room_of_the_pools_unused_memory() {
    if test_driver() != "cpu" {
        return skip("only the CPU device's memory can be made small");
    }
    let test = |gpu: &Gpu| {
        let file = export(&gpu.context.exportable_buffer(4)?)?;
        drop(gpu.context.device_buffer::<u8>(16 << 20)?);
        assert_eq!(gpu.context.memory_usage()?.reserved, 16 << 20);
        assert_eq!(gpu.stream.download(&import(gpu, &file, 4)?)?, [0; 4]);
        Ok(())
    };
    alone(&[("ZE_CPU_MEMORY", "16M")], || {
        Gpu::test(Mode::InProcess, test);
        Gpu::test(Mode::Isolated, test);
    });
}
