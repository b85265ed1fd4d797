//! The state of all the work in one context, under one lock.
//!
//! With a single lock, finishing a command is atomic. A thread that sees the command's event
//! signalled also sees that the command no longer uses its memory, its list or that event. Freeing
//! them at that moment is therefore never reported as a misuse.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use ze_sys::*;

use super::{Job, Signal};
use crate::clock;
use crate::error::{Error, Result, print_under_loader, require};
use crate::lifetime::Lifetime;
use crate::settings::settings;

/// How long a thread spins before it sleeps. Waking a sleeping thread takes about as long.
const SPIN: Duration = Duration::from_micros(20);

/// With `ZE_CPU_LENIENT`, work in another context may signal an event, and that wakes nobody here.
/// A sleeping thread then checks this often.
const LENIENT_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// How long a wait has to last before Intel's driver checks whether the GPU has hung.
const HANG_CHECK_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    state: Mutex<State>,
    /// Wakes the threads that wait for an event or a fence, or for a queue to finish its jobs.
    progress: Condvar,
    /// Incremented when the state changes, so that a spinning thread can watch it without the lock.
    version: AtomicU64,
    /// Set together with `State::lost`. Running kernels poll it, and stop.
    cancel: AtomicBool,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub backlogs: BTreeMap<u64, Backlog>,
    pub executors_created: u64,
    /// The first cause of the context's loss.
    pub lost: Option<Error>,
    /// How many copies and fills are running.
    pub transfers: usize,
}

/// The unfinished work of one queue or immediate list.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// The jobs that have not started, each with its number in order of submission.
    pub jobs: VecDeque<(u64, Job)>,
    pub running: Option<u64>,
    pub submitted: u64,
    /// The first job that was unfinished when the context was lost.
    pub first_discarded: Option<u64>,
    /// The lowest value of `finished()` that a sleeping host thread is waiting for.
    pub awaited: Option<u64>,
    /// Values that are dropped once the job with the given number, and all before it, have finished.
    pub kept: Vec<(u64, Arc<dyn Any + Send + Sync>)>,
    /// Wakes the executor's thread, which sleeps on this while it has no jobs, or waits for one event.
    pub wake: Arc<Condvar>,
}

impl Backlog {
    /// Every job with a lower number than this has finished.
    pub fn finished(&self) -> u64 {
        let next = self.jobs.front().map_or(self.submitted, |job| job.0);
        let unfinished = self.running.into_iter().chain(self.first_discarded);
        unfinished.fold(next, u64::min)
    }
}

pub(super) type Guard<'a> = MutexGuard<'a, State>;

impl Scheduler {
    pub(super) fn lock(&self) -> Guard<'_> {
        self.state.lock()
    }

    /// Takes the lock, or fails if the context is lost.
    pub(super) fn lock_to_submit(&self) -> Result<Guard<'_>> {
        let mut state = self.lock();
        self.check_healthy(&mut state).map_err(|mut error| {
            if settings().quirks.silent_hang {
                // This is what Intel's driver answers when Linux refuses a submission after a reset.
                error.code = ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
            }
            error
        })?;
        Ok(state)
    }

    fn check_healthy(&self, state: &mut Guard<'_>) -> Result {
        let Some(error) = state.lost.clone() else {
            return Ok(());
        };
        // The application may free its host memory once it sees the error, so wait for the copies
        // that are still running.
        self.progress.wait_while(state, |state| state.transfers > 0);
        Err(error)
    }

    /// Fails if the context is lost, unless the quirk `silent_hang` hides that.
    pub fn status(&self) -> Result {
        if settings().quirks.silent_hang {
            return Ok(());
        }
        self.check_not_lost()
    }

    pub fn check_not_lost(&self) -> Result {
        if self.is_lost() {
            self.check_healthy(&mut self.lock())?;
        }
        Ok(())
    }

    pub fn is_lost(&self) -> bool {
        self.cancel.load(Relaxed)
    }

    pub(super) fn cancel_flag(&self) -> &AtomicBool {
        &self.cancel
    }

    /// Drops all pending work, stops running kernels, and fails every wait from now on.
    pub fn lose(&self, cause: Error) {
        let mut state = self.lock();
        if state.lost.is_none() {
            print_under_loader(&cause.message);
            state.lost = Some(cause);
        }
        self.cancel.store(true, Relaxed);
        for backlog in state.backlogs.values_mut() {
            backlog.first_discarded = Some(backlog.finished());
            for (_, job) in backlog.jobs.drain(..) {
                job.uses().for_each(|lifetime| lifetime.remove_use());
            }
            backlog.wake.notify_one();
        }
        self.notify_progress();
    }

    /// Fails if unfinished work still uses the object. In a lost context it always succeeds, since
    /// all work has been discarded.
    pub fn check_unused(&self, lifetime: &Lifetime) -> Result {
        self.lock().check_unused(lifetime)
    }

    /// Keeps `value` until the unfinished jobs that may use `allocation` have finished.
    pub(super) fn keep_while_used(
        &self,
        allocation: &Arc<Lifetime>,
        value: Arc<dyn Any + Send + Sync>,
    ) {
        for backlog in self.lock().backlogs.values_mut() {
            let last_user = backlog.jobs.iter().rfind(|it| it.1.may_use(allocation));
            // The running job is no longer in the backlog, so assume that it is a user.
            let number = last_user.map(|it| it.0).max(backlog.running);
            backlog.kept.extend(number.map(|it| (it, value.clone())));
        }
    }

    /// Waits for the unfinished jobs that may use `allocation`, or until the context is lost.
    pub fn wait_until_unused(&self, allocation: &Arc<Lifetime>) {
        let token = Arc::new(());
        self.keep_while_used(allocation, token.clone());
        let _ = self.wait(u64::MAX, |_| (Arc::strong_count(&token) == 1).then_some(()));
    }

    pub fn signal(&self, signal: &Signal) {
        let _state = self.lock();
        signal.set([clock::kernel_ticks(); 2]);
        self.notify_progress();
    }

    pub fn reset(&self, signal: &Signal) -> Result {
        let state = self.lock();
        state.check_unused(&signal.lifetime)?;
        signal.reset();
        Ok(())
    }

    /// Waits for a signal, and returns the times of the command that set it.
    pub fn wait_for(&self, signal: &Signal, timeout: u64) -> Result<[u32; 2]> {
        let target = signal.target();
        self.wait(timeout, |_| {
            signal.has_reached(target).then(|| signal.times())
        })
    }

    /// Waits until `poll` returns a value, for at most `timeout` nanoseconds. `u64::MAX` means no
    /// time-out.
    pub(super) fn wait<T>(
        &self,
        timeout: u64,
        mut poll: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let mut state = self.lock();
        let mut started = None;
        let mut reports_loss = !settings().quirks.silent_hang;
        loop {
            if reports_loss {
                self.check_healthy(&mut state)?;
            }
            if let Some(answer) = poll(&mut state) {
                return Ok(answer);
            }
            if timeout == 0 {
                return Err(Error::NOT_READY);
            }
            let waited = started.get_or_insert_with(Instant::now).elapsed();
            let left = Duration::from_nanos(timeout).saturating_sub(waited);
            if !reports_loss && waited >= HANG_CHECK_DELAY {
                reports_loss = true;
            } else if left.is_zero() {
                return Err(Error::NOT_READY);
            } else if waited < SPIN {
                self.spin(&mut state, left.min(SPIN - waited));
            } else if !reports_loss {
                self.sleep(&mut state, Some(left.min(HANG_CHECK_DELAY - waited)));
            } else {
                self.sleep(&mut state, (timeout != u64::MAX).then_some(left));
            }
        }
    }

    /// Sleeps without the lock until work makes progress, for at most `limit`.
    pub(super) fn sleep(&self, state: &mut Guard<'_>, limit: Option<Duration>) {
        let poll = settings().lenient.then_some(LENIENT_POLL_INTERVAL);
        match limit.into_iter().chain(poll).min() {
            Some(limit) => _ = self.progress.wait_for(state, limit),
            None => self.progress.wait(state),
        }
    }

    /// Spins without the lock until the state changes, for at most `limit`.
    pub(super) fn spin(&self, state: &mut Guard<'_>, limit: Duration) {
        let version = self.version.load(Relaxed);
        MutexGuard::unlocked(state, || {
            let start = Instant::now();
            while self.version.load(Relaxed) == version && start.elapsed() < limit.min(SPIN) {
                // The thread that will change the state may be waiting for this core.
                thread::yield_now();
            }
        });
    }

    /// Tells spinning threads that the state has changed.
    pub(super) fn notify_spinners(&self) {
        self.version.fetch_add(1, Relaxed);
    }

    pub(super) fn notify_progress(&self) {
        self.notify_spinners();
        self.progress.notify_all();
    }
}

impl State {
    fn check_unused(&self, lifetime: &Lifetime) -> Result {
        require!(
            self.lost.is_some() || !lifetime.is_in_use(),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "{lifetime} is in use by work that has not finished"
        );
        Ok(())
    }
}
