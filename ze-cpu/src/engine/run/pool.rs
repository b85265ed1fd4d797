//! Threads that help with launches.
//!
//! The launching thread always works too, and never waits for a helper that has not started. So a
//! launch finishes even while every helper is held by another kernel that never does.
#![allow(unsafe_code)]

use std::any::Any;
use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock, Once};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex};

type Work<'a> = &'a (dyn Fn() + Sync + 'a);

struct Job {
    work: Work<'static>,
    /// How many helpers are inside `work`.
    helpers: Mutex<usize>,
    left: Condvar,
    /// A helper's panic, which the launching thread resumes.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// One entry for each helper that a job would still welcome.
static OFFERS: Mutex<Vec<Arc<Job>>> = Mutex::new(Vec::new());
static OFFERED: Condvar = Condvar::new();

/// How many threads a launch can use: one for each core, unless `ZE_CPU_THREADS` gives a number.
pub fn thread_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        crate::engine_config::threads().unwrap_or_else(cores)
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
    let job = Arc::new(Job {
        // SAFETY: only the lifetime changes. A helper uses `work` only while it is counted in
        // `helpers`, and it is counted before it lets go of `OFFERS`. `offer` is dropped before this
        // function returns or unwinds, which withdraws the job and waits for that count to be zero.
        work: unsafe { mem::transmute::<Work<'_>, Work<'static>>(work) },
        helpers: Mutex::new(0),
        left: Condvar::new(),
        panic: Mutex::new(None),
    });
    let offer = Offer(job.clone());
    OFFERS.lock().extend((0..helpers).map(|_| job.clone()));
    OFFERED.notify_all();
    work();
    drop(offer);
    if let Some(payload) = job.panic.lock().take() {
        panic::resume_unwind(payload);
    }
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
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(job.work)) {
            *job.panic.lock() = Some(payload);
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

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_helpers_panic_reaches_the_launching_thread() {
        if thread_count() == 1 {
            return println!("skipped: with one thread there are no helpers");
        }
        let (launcher, both) = (thread::current().id(), Barrier::new(2));
        let work = || {
            both.wait();
            assert_eq!(thread::current().id(), launcher);
        };
        assert!(panic::catch_unwind(AssertUnwindSafe(|| share(&work, 1))).is_err());
    }
}
