//! The pool of threads that run a launch's work-groups in parallel.
//!
//! The launching thread runs work-groups too, and never waits for a pool thread that has not joined
//! in. A launch therefore finishes even if every pool thread is stuck in another, endless kernel.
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
    /// How many pool threads are running `work`.
    helpers: Mutex<usize>,
    left: Condvar,
    /// The payload of a panic on a pool thread. The launching thread resumes the panic.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Each job appears here once for every further pool thread that it can use.
static PENDING: Mutex<Vec<Arc<Job>>> = Mutex::new(Vec::new());
static JOB_ADDED: Condvar = Condvar::new();

/// How many threads a launch can use: one for each core, unless `ZE_CPU_THREADS` gives a number.
pub fn thread_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        crate::engine_config::threads().unwrap_or_else(cores)
    });
    *COUNT
}

/// Calls `work` on this thread and on up to `helpers` pool threads. Returns when all those calls
/// have returned.
pub fn run_in_parallel(work: Work<'_>, helpers: usize) {
    if helpers == 0 {
        return work();
    }
    static START: Once = Once::new();
    START.call_once(|| {
        for _ in 1..thread_count() {
            // A thread that can't be started only makes launches slower.
            let _ = thread::Builder::new()
                .name("ze-cpu-kernel".into())
                .spawn(run_pool_thread);
        }
    });
    let job = Arc::new(Job {
        // SAFETY: only the lifetime changes. A pool thread uses `work` only while it is counted in
        // `helpers`, and it is counted before it unlocks `PENDING`. `guard` is dropped before this
        // function returns or unwinds, which removes the job from `PENDING` and waits until that
        // count is zero.
        work: unsafe { mem::transmute::<Work<'_>, Work<'static>>(work) },
        helpers: Mutex::new(0),
        left: Condvar::new(),
        panic: Mutex::new(None),
    });
    let guard = JobGuard(job.clone());
    PENDING.lock().extend((0..helpers).map(|_| job.clone()));
    JOB_ADDED.notify_all();
    work();
    drop(guard);
    if let Some(payload) = job.panic.lock().take() {
        panic::resume_unwind(payload);
    }
}

fn run_pool_thread() {
    loop {
        let mut pending = PENDING.lock();
        let job = loop {
            match pending.pop() {
                Some(job) => break job,
                None => JOB_ADDED.wait(&mut pending),
            }
        };
        *job.helpers.lock() += 1;
        drop(pending);
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(job.work)) {
            *job.panic.lock() = Some(payload);
        }
        *job.helpers.lock() -= 1;
        job.left.notify_one();
    }
}

struct JobGuard(Arc<Job>);

impl Drop for JobGuard {
    fn drop(&mut self) {
        PENDING.lock().retain(|job| !Arc::ptr_eq(job, &self.0));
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
        assert!(panic::catch_unwind(AssertUnwindSafe(|| run_in_parallel(&work, 1))).is_err());
    }
}
