//! The least that any design with a worker could cost: raw calls on another thread, asked for and
//! acknowledged through one word each, with both sides spinning.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};
use std::thread::{self, JoinHandle};

use anyhow::{Result, bail};
use ze_safe::DriverChoice;

use super::{Sampler, time};
use crate::raw::Raw;

/// Some tens of microseconds, after which a thread lets others have its core.
const SPINS: u32 = 2_000;

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

impl Counter {
    /// Spins until it has reached `count`, and tells whether it did in time.
    fn reaches(&self, count: u64) -> bool {
        (0..SPINS).any(|_| {
            let reached = self.0.load(Acquire) >= count;
            if !reached {
                spin_loop();
            }
            reached
        })
    }
}

/// Times what `prepare` makes of a raw job, on a thread that sleeps for good once it isn't asked.
pub fn on_another_thread<F: FnMut() -> Result<()> + 'static>(
    driver: DriverChoice,
    prepare: fn(Raw) -> Result<F>,
) -> Result<Sampler> {
    let counters = Arc::<[Counter; 2]>::default();
    let shared = Arc::clone(&counters);
    let server: JoinHandle<Result<()>> = thread::spawn(move || {
        let ([asked, done], mut work) = (&*shared, prepare(Raw::new(driver)?)?);
        for count in 1.. {
            while !asked.reaches(count) {
                thread::park();
            }
            work()?;
            done.0.store(count, Release);
        }
        Ok(())
    });
    let mut count = 0;
    Ok(Box::new(move || {
        let [asked, done] = &*counters;
        count += 1;
        time(|| {
            asked.0.store(count, Release);
            while !done.reaches(count) {
                if server.is_finished() {
                    bail!("a raw call failed on the other thread");
                }
                server.thread().unpark();
                thread::yield_now();
            }
            Ok(())
        })
    }))
}
