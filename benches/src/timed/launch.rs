//! Launches, waits, replays and allocations.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::{BATCH, BURST, RECORDED, Sampler, time};
use crate::Job;
use crate::os::on_cores;
use crate::raw::{Batched, Raw};
use crate::safe::Safe;

/// The calling thread's time for a burst of launches. The wait for them is not timed.
pub fn burst(mut job: impl Job) -> Result<Sampler> {
    Ok(Box::new(move || {
        let taken = time(|| job.burst(BURST))?;
        job.wait().map(|()| taken)
    }))
}

/// Launches, and the wait for them.
pub fn batch(mut job: impl Job, launches: u32) -> Result<Sampler> {
    Ok(Box::new(move || {
        time(|| job.burst(launches).and_then(|()| job.wait()))
    }))
}

/// The same as [`batch`], with raw calls that are batched by hand.
pub fn batch_by_hand(raw: Raw, launches: u32) -> Result<Sampler> {
    let mut run = batches(raw, launches)?;
    Ok(Box::new(move || time(&mut run)))
}

pub fn batches(raw: Raw, launches: u32) -> Result<impl FnMut() -> Result<()>> {
    let mut batched = Batched::new(raw)?;
    Ok(move || batched.run(launches))
}

/// A launch and its wait, once a worker has gone to sleep and the caches have cooled.
pub fn after_idle(job: impl Job) -> Result<Sampler> {
    let mut sample = batch(job, 1)?;
    Ok(Box::new(move || {
        // The idle time starts here, and not before the turn of another variant.
        sample()?;
        thread::sleep(Duration::from_millis(10));
        sample()
    }))
}

pub fn round_trip(mut job: impl Job) -> Result<impl FnMut() -> Result<()>> {
    Ok(move || job.launch().and_then(|()| job.wait()))
}

pub fn replay_and_wait(job: impl Job) -> Result<impl FnMut() -> Result<()>> {
    let mut replay = job.record(RECORDED)?;
    Ok(move || replay(1))
}

pub fn replay(job: impl Job) -> Result<Sampler> {
    let mut replay = replay_and_wait(job)?;
    Ok(Box::new(move || time(&mut replay)))
}

/// One replay after another, and the wait for the last.
pub fn replay_burst(job: impl Job) -> Result<impl FnMut() -> Result<()>> {
    let mut replay = job.record(RECORDED)?;
    Ok(move || replay(BURST))
}

pub fn replays(job: impl Job) -> Result<Sampler> {
    let mut replays = replay_burst(job)?;
    Ok(Box::new(move || time(&mut replays)))
}

pub fn allocate(mut job: impl Job) -> Result<Sampler> {
    Ok(Box::new(move || {
        time(|| (0..BURST).try_for_each(|_| job.allocate(1 << 20)))
    }))
}

/// A batch that is divided among threads, each with a stream, on a number of cores.
pub fn multithreaded(job: Safe, threads: u32, cores: usize) -> Result<Sampler> {
    let mut jobs = (0..threads)
        .map(|_| job.with_new_stream())
        .collect::<Result<Vec<_>>>()?;
    let share = move |job: &mut Safe| job.burst(BATCH / threads).and_then(|()| job.wait());
    let mut run = move || {
        thread::scope(|scope| {
            let started = jobs.iter_mut().map(|job| scope.spawn(move || share(job)));
            let mut started = started.collect::<Vec<_>>().into_iter();
            started.try_for_each(|thread| thread.join().expect("a launch doesn't panic"))
        })
    };
    Ok(Box::new(move || on_cores(cores, || time(&mut run))))
}

pub fn with_buffers(job: Safe, count: u32) -> Result<Sampler> {
    with_live_objects(job, count, |job| {
        Ok(job.context().device_buffer::<u8>(256)?)
    })
}

pub fn with_events(job: Safe, count: u32) -> Result<Sampler> {
    with_live_objects(job, count, |job| {
        job.launch()?;
        Ok(job.stream.record()?)
    })
}

pub fn with_history(job: Safe, count: u32) -> Result<Sampler> {
    with_live_objects(job, count, Safe::launch)
}

/// A burst and its wait, while `count` objects from `make` are alive.
fn with_live_objects<T: 'static>(
    mut job: Safe,
    count: u32,
    make: fn(&mut Safe) -> Result<T>,
) -> Result<Sampler> {
    // Touch every page of the ring first. Otherwise only the variant with many objects would have.
    batch(job.with_new_stream()?, 3 * BATCH)?()?;
    let objects = (0..count)
        .map(|_| make(&mut job))
        .collect::<Result<Vec<_>>>()?;
    job.wait()?;
    let mut sample = batch(job, BURST)?;
    Ok(Box::new(move || {
        let _alive = &objects;
        sample()
    }))
}
