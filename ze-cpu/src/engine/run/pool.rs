//! Threads that help with launches.
//!
//! The launching thread always works too, and never waits for a helper that has not started. So a
//! launch finishes even while every helper is held by another kernel that never does.
#![allow(unsafe_code)]

use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock, Once};
use std::{mem, process, thread};

use parking_lot::{Condvar, Mutex};

type Work<'a> = &'a (dyn Fn() + Sync + 'a);

struct Job {
    work: Work<'static>,
    /// How many helpers are inside `work`.
    helpers: Mutex<usize>,
    left: Condvar,
}

/// One entry for each helper that a job would still welcome.
static OFFERS: Mutex<Vec<Arc<Job>>> = Mutex::new(Vec::new());
static OFFERED: Condvar = Condvar::new();

/// How many threads a launch can use: one for each core, unless `ZE_CPU_THREADS` gives a number.
pub fn thread_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        crate::settings::settings().threads.unwrap_or_else(cores)
    });
    *COUNT
}

/// Calls `work` here, and on up to `helpers` other threads, and returns when every call has.
pub fn share(work: Work<'_>, helpers: usize) {
    if helpers == 0 {
        return work();
    }
    static START: Once = Once::new();
    START.call_once(|| {
        for _ in 1..thread_count() {
            // A thread that can't be started only makes launches slower.
            let _ = thread::Builder::new()
                .name("ze-cpu-kernel".into())
                .spawn(help);
        }
    });
    let offer = Offer(Arc::new(Job {
        // SAFETY: only the lifetime changes. A helper uses `work` only while it is counted in
        // `helpers`, and it is counted before it lets go of `OFFERS`. `offer` is dropped before this
        // function returns or unwinds, which withdraws the job and waits for that count to be zero.
        work: unsafe { mem::transmute::<Work<'_>, Work<'static>>(work) },
        helpers: Mutex::new(0),
        left: Condvar::new(),
    }));
    OFFERS.lock().extend((0..helpers).map(|_| offer.0.clone()));
    OFFERED.notify_all();
    work();
}

fn help() {
    loop {
        let mut offers = OFFERS.lock();
        let job = loop {
            match offers.pop() {
                Some(job) => break job,
                None => OFFERED.wait(&mut offers),
            }
        };
        *job.helpers.lock() += 1;
        drop(offers);
        // Nobody could be told of a panic here, and the groups that it dropped would go unnoticed.
        if panic::catch_unwind(AssertUnwindSafe(job.work)).is_err() {
            process::abort();
        }
        *job.helpers.lock() -= 1;
        job.left.notify_one();
    }
}

struct Offer(Arc<Job>);

impl Drop for Offer {
    fn drop(&mut self) {
        OFFERS.lock().retain(|job| !Arc::ptr_eq(job, &self.0));
        let mut helpers = self.0.helpers.lock();
        self.0.left.wait_while(&mut helpers, |helpers| *helpers > 0);
    }
}
