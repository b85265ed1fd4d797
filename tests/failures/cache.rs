//! The disk cache, on the driver under test.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;
use ze_safe::{Error, Result, Runtime};
use ze_workspace::{Gpu, driver};

use crate::{faulty, job};

/// Runs `work` in a new runtime, and returns whether that started a build worker.
fn compiles<T>(cache: Option<&Path>, work: impl FnOnce(&Gpu) -> Result<T>) -> Result<bool> {
    let started = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&started);
    let builder = ze_isolate::Builder::new()
        .driver(driver())
        .cache(cache.map(Into::into))
        .on_start(move |start| _ = flag.fetch_or(start.is_for_builds(), Ordering::Relaxed));
    work(&Gpu::of(builder.spawn()?)?)?;
    Ok(started.load(Ordering::Relaxed))
}

fn checked_job(gpu: &Gpu) -> Result<()> {
    gpu.assert_values(&job(gpu)?, &[3.0, 6.0]);
    Ok(())
}

fn entries(folder: &TempDir) -> Vec<PathBuf> {
    let files = fs::read_dir(folder.path()).unwrap();
    files.map(|file| file.unwrap().path()).collect()
}

#[test]
fn a_module_is_compiled_once_for_each_set_of_flags() -> Result<()> {
    let folder = TempDir::new().unwrap();
    let cache = Some(folder.path());
    assert!(compiles(cache, checked_job)?);
    assert!(!compiles(cache, checked_job)?);
    assert!(compiles(None, checked_job)?);

    let unoptimised = |gpu: &Gpu| {
        let builder = gpu.context.module_builder(&gpu.spirv("saxpy"));
        pollster::block_on(builder.flags("-ze-opt-disable").build_async())
    };
    assert!(compiles(cache, unoptimised)?);
    assert!(!compiles(cache, unoptimised)?);
    assert_eq!(entries(&folder).len(), 2);
    Ok(())
}

#[test]
fn a_binary_from_a_worker_is_never_loaded_in_process() -> Result<()> {
    let folder = TempDir::new().unwrap();
    assert!(compiles(Some(folder.path()), checked_job)?);
    let builder = Runtime::builder()
        .driver(driver())
        .cache(Some(folder.path().into()));
    for _ in ["newly built", "from the cache"] {
        checked_job(&Gpu::of(builder.load()?)?)?;
        assert_eq!(entries(&folder).len(), 2);
    }
    assert!(!compiles(Some(folder.path()), checked_job)?);
    Ok(())
}

#[test]
fn a_damaged_entry_is_built_again() -> Result<()> {
    let folder = TempDir::new().unwrap();
    let cache = Some(folder.path());
    compiles(cache, checked_job)?;
    let entry = &entries(&folder)[0];
    let mut bytes = fs::read(entry).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(entry, bytes).unwrap();
    assert!(compiles(cache, checked_job)?);
    assert!(!compiles(cache, checked_job)?);
    Ok(())
}

#[test]
fn a_binary_that_crashes_the_driver_is_dropped_from_the_cache() -> Result<()> {
    let folder = TempDir::new().unwrap();
    let run = |faults| {
        job(&Gpu::of(
            faulty(faults).cache(Some(folder.path().into())).spawn()?,
        )?)
    };
    run("")?;
    assert_eq!(entries(&folder).len(), 1);
    for _ in ["from the cache", "newly built"] {
        assert!(
            run("zeModuleGetKernelNames=segv")
                .unwrap_err()
                .report()
                .is_some()
        );
        assert!(entries(&folder).is_empty());
    }
    Ok(())
}

#[test]
fn an_error_that_is_not_the_binarys_fault_leaves_it_in_the_cache() -> Result<()> {
    let folder = TempDir::new().unwrap();
    let start = |faults| Gpu::of(faulty(faults).cache(Some(folder.path().into())).spawn()?);
    job(&start("")?)?;

    let short_of_memory = start("zeModuleCreate=out_of_host_memory")?;
    assert!(matches!(
        job(&short_of_memory),
        Err(Error::OutOfMemory { .. })
    ));
    assert_eq!(entries(&folder).len(), 1);

    let crashed = start("zeMemAllocDevice=segv")?;
    assert!(crashed.context.device_buffer::<u8>(1).is_err());
    assert!(matches!(job(&crashed), Err(Error::Crashed(_))));
    assert_eq!(entries(&folder).len(), 1);
    Ok(())
}
