//! Measures the floor, which is the least that any design with a worker could cost. Another thread
//! runs the job. The request and the reply are one word of memory each, and both threads spin.

use std::hint::{black_box, spin_loop};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::{Sampler, time};
use crate::os::Cores;

/// How often a thread spins before it yields its core. This takes some tens of microseconds.
const SPINS: u32 = 2_000;
const STOP: u64 = u64::MAX;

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

/// As many words as a launch of `saxpy` takes in a worker's ring.
#[derive(Default)]
#[repr(align(128))]
struct Message([AtomicU64; 19]);

/// The thread that runs the job. It sleeps when no request comes for a while.
struct Server {
    /// The number of requests, the number of replies, and the caller's core, which the thread
    /// avoids.
    counters: Arc<[Counter; 3]>,
    count: u64,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Server {
    fn ask(&mut self) -> Result<()> {
        let [asked, done, _] = &*self.counters;
        self.count += 1;
        asked.0.store(self.count, Release);
        while !done.reaches(self.count) {
            let running = self.thread.as_ref().filter(|it| !it.is_finished());
            let running = running.context("the job failed on the other thread")?;
            self.counters[2].0.store(Cores::this() as u64, Release);
            running.thread().unpark();
            thread::yield_now();
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.counters[0].0.store(STOP, Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

/// Like [`on_another_thread`], but the caller first writes a message of a launch's size, which the
/// other thread reads before it does the job.
pub fn with_message<F: FnMut() -> Result<()> + 'static>(
    prepare: impl FnOnce() -> Result<F> + Send + 'static,
) -> Result<Sampler> {
    let sent = Arc::<Message>::default();
    let received = Arc::clone(&sent);
    let mut server = start(move || {
        let mut work = prepare()?;
        Ok(move || {
            black_box(received.0.each_ref().map(|word| word.load(Relaxed)));
            work()
        })
    });
    Ok(Box::new(move || {
        time(|| {
            sent.0
                .iter()
                .for_each(|word| word.store(server.count, Relaxed));
            server.ask()
        })
    }))
}

/// Times the function that `prepare` returns, as it runs on another thread.
pub fn on_another_thread<F: FnMut() -> Result<()> + 'static>(
    prepare: impl FnOnce() -> Result<F> + Send + 'static,
) -> Result<Sampler> {
    let mut server = start(prepare);
    Ok(Box::new(move || time(|| server.ask())))
}

fn start<F: FnMut() -> Result<()> + 'static>(
    prepare: impl FnOnce() -> Result<F> + Send + 'static,
) -> Server {
    let counters = Arc::<[Counter; 3]>::default();
    let shared = Arc::clone(&counters);
    let serve = move || {
        let ([asked, done, taken], mut work, cores) = (&*shared, prepare()?, Cores::allowed()?);
        for count in 1.. {
            while !asked.reaches(count) {
                thread::park();
                cores.keep_off(taken.0.load(Acquire) as usize)?;
            }
            if asked.0.load(Acquire) == STOP {
                break;
            }
            work()?;
            done.0.store(count, Release);
        }
        Ok(())
    };
    Server {
        counters,
        count: 0,
        thread: Some(thread::spawn(serve)),
    }
}
