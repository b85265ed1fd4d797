//! The host's access to a large host buffer, with a worker.

#![allow(unsafe_code, reason = "one variant opts into lent pages")]

use std::hint::black_box;

use anyhow::Result;
use ze_safe::{DriverChoice, HostBuffer};

use super::{Sampler, time};
use crate::safe::Safe;

const FLOATS: usize = (64 << 20) / size_of::<f32>();

/// A host buffer of 64 MiB, and a kernel that counts as writing all of it.
struct Fixture {
    job: Safe,
    buffer: HostBuffer<f32>,
}

impl Fixture {
    fn new(driver: DriverChoice) -> Result<Self> {
        let job = Safe::isolated(driver)?;
        let buffer = job.context().host_buffer(FLOATS)?;
        buffer.write()?.fill(1.0);
        Ok(Self { job, buffer })
    }

    fn launch(&self) -> Result<()> {
        self.job.launch_on(&self.buffer)
    }
}

/// Copies 64 MiB this many times, back and forth between two vectors.
pub fn memcpy(times: u32) -> Result<Sampler> {
    let (mut from, mut to) = (vec![1f32; FLOATS], vec![2f32; FLOATS]);
    Ok(Box::new(move || {
        time(|| {
            for _ in 0..times {
                black_box(&mut to).copy_from_slice(&from);
                std::mem::swap(&mut from, &mut to);
            }
            Ok(())
        })
    }))
}

/// Takes and drops a guard on the whole buffer, after a launch that has made all its copy stale.
pub fn guard(driver: DriverChoice, writes: bool) -> Result<Sampler> {
    let fixture = Fixture::new(driver)?;
    Ok(Box::new(move || {
        fixture.launch()?;
        fixture.job.stream.synchronize()?;
        time(|| match writes {
            true => Ok(fixture.buffer.write().map(drop)?),
            false => Ok(fixture.buffer.read().map(drop)?),
        })
    }))
}

/// Writes one float, launches on the buffer and reads the float back, with `write_at` and `read_at`.
pub fn one_float(driver: DriverChoice) -> Result<Sampler> {
    let fixture = Fixture::new(driver)?;
    Ok(Box::new(move || {
        time(|| {
            let mut value = [1.0];
            fixture.buffer.write_at(0, &value)?;
            fixture.launch()?;
            fixture.buffer.read_at(0, &mut value)?;
            Ok(black_box(value))
        })
    }))
}

/// The same, with guards on the whole buffer that point to its pages.
pub fn one_lent_float(driver: DriverChoice) -> Result<Sampler> {
    let fixture = Fixture::new(driver)?;
    // SAFETY: the kernel stays within its arguments, and the benchmark doesn't fork.
    unsafe { fixture.buffer.lend_pages() };
    Ok(Box::new(move || {
        time(|| {
            fixture.buffer.write()?[0] = 1.0;
            fixture.launch()?;
            Ok(black_box(fixture.buffer.read()?[0]))
        })
    }))
}
