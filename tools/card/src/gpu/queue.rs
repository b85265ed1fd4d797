//! A hardware queue: first in, first out, with a ban after a reset and i915's time limit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::Abort;
use super::streamer::{EngineState, Streamer};
use crate::kernel_log::{self, Level, Task};
use crate::memory::{AddressSpace, Object};
use crate::model::PCI_ADDRESS;
use crate::report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineClass {
    Render,
    Copy,
    Compute,
}

impl EngineClass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Render => "rcs",
            Self::Copy => "bcs",
            Self::Compute => "ccs",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetCause {
    Hang,
    Fault,
}

/// Commands to execute.
pub struct Batch {
    pub space: Arc<AddressSpace>,
    pub address: u64,
    /// More memory that commands may be fetched from, but that no command may touch.
    pub unlisted_commands: Option<AddressSpace>,
    /// The addresses and values to write after the last command.
    pub fences: Vec<(u64, u64)>,
    /// When to cancel it, whether it is running or still waiting.
    pub deadline: Option<Instant>,
}

/// A batch in a queue.
pub(super) struct Request {
    pub batch: Batch,
    /// Its position among all of the queue's requests, from 1.
    number: u64,
    pub cancel: AtomicBool,
}

/// The error of a submission to a queue that takes no more work.
pub struct Banned;

pub struct Queue {
    pub id: u32,
    pub class: EngineClass,
    pub creator: Task,
    log_reset: fn(&Self, ResetCause),
    is_paused: AtomicBool,
    state: Mutex<State>,
    submitted: Condvar,
    retired: Condvar,
    banned: Condvar,
}

#[derive(Default)]
struct State {
    /// The running request, and those behind it.
    pending: VecDeque<Arc<Request>>,
    last_number: u64,
    is_banned: bool,
}

impl Queue {
    /// `log_reset` writes the kernel driver's lines about a reset.
    pub fn new(class: EngineClass, log_reset: fn(&Self, ResetCause)) -> Arc<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            class,
            creator: Task::current(),
            log_reset,
            is_paused: AtomicBool::new(false),
            state: Mutex::default(),
            submitted: Condvar::new(),
            retired: Condvar::new(),
            banned: Condvar::new(),
        })
    }

    pub fn submit(self: &Arc<Self>, batch: Batch) -> Result<(), Banned> {
        let mut state = self.state.lock();
        if state.is_banned {
            return Err(Banned);
        }
        // The driver never uses most of its queues, so the threads start with the first batch.
        if state.last_number == 0 {
            self.start_thread(self.class.name(), Self::execute_requests);
            if batch.deadline.is_some() {
                self.start_thread("timer", Self::cancel_late_requests);
            }
        }
        state.last_number += 1;
        let request = Request {
            batch,
            number: state.last_number,
            cancel: AtomicBool::new(false),
        };
        state.pending.push_back(Arc::new(request));
        self.submitted.notify_all();
        Ok(())
    }

    pub fn is_banned(&self) -> bool {
        self.state.lock().is_banned
    }

    /// Holds back its kernels and blits, or lets them run again.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Relaxed)
    }

    /// Ends all its work for good, and returns once it has stopped touching memory.
    pub fn kill(&self) {
        let last = self.ban();
        self.wait_for(last, None);
    }

    /// The number of the last unfinished request that can reach an object.
    pub fn last_use_of(&self, object: &Arc<Object>) -> Option<u64> {
        let state = self.state.lock();
        let user = state
            .pending
            .iter()
            .rfind(|it| it.batch.space.holds(object));
        user.map(|request| request.number)
    }

    /// Returns whether the request of this number ended before the deadline.
    pub fn wait_for(&self, number: u64, deadline: Option<Instant>) -> bool {
        let is_pending = |it: &mut State| it.pending.front().is_some_and(|it| it.number <= number);
        let mut state = self.state.lock();
        match deadline {
            Some(deadline) => {
                _ = self
                    .retired
                    .wait_while_until(&mut state, is_pending, deadline)
            }
            None => self.retired.wait_while(&mut state, is_pending),
        }
        !is_pending(&mut state)
    }

    /// Cancels every request, refuses new ones, and returns the number of the last.
    fn ban(&self) -> u64 {
        let mut state = self.state.lock();
        state.is_banned = true;
        for request in &state.pending {
            request.cancel.store(true, Ordering::Relaxed);
        }
        self.submitted.notify_all();
        self.banned.notify_all();
        state.last_number
    }

    fn start_thread(self: &Arc<Self>, role: &str, work: fn(&Self)) {
        let (queue, name) = (self.clone(), format!("ze-card-{role}"));
        if let Err(error) = thread::Builder::new()
            .name(name)
            .spawn(move || work(&queue))
        {
            stop!("cannot start a thread: {error}");
        }
    }

    fn execute_requests(&self) {
        let mut engine = EngineState::new(self.id);
        while let Some(request) = self.next_request() {
            let streamer = Streamer {
                queue: self,
                request: &request,
                space: &request.batch.space,
                engine: &mut engine,
            };
            match streamer.run() {
                Ok(()) | Err(Abort::Cancelled) => {}
                Err(Abort::Hang) => self.reset(ResetCause::Hang),
                Err(Abort::Fault(description)) => {
                    let engine = self.class.name();
                    report::print(format_args!("GPU fault on {engine}: {description}"));
                    self.reset(ResetCause::Fault);
                }
            }
            self.state.lock().pending.pop_front();
            self.retired.notify_all();
        }
    }

    fn next_request(&self) -> Option<Arc<Request>> {
        let mut state = self.state.lock();
        let is_idle = |it: &mut State| it.pending.is_empty() && !it.is_banned;
        self.submitted.wait_while(&mut state, is_idle);
        state.pending.front().cloned()
    }

    /// The log comes first, so that whoever notices the ban can read why.
    fn reset(&self, cause: ResetCause) {
        (self.log_reset)(self, cause);
        self.ban();
    }

    /// i915's watchdog. What a cancelled batch had yet to write is never written, but the queue is
    /// not banned, and later batches run.
    fn cancel_late_requests(&self) {
        let mut state = self.state.lock();
        while !state.is_banned {
            let mut live = state
                .pending
                .iter()
                .filter(|it| !it.cancel.load(Ordering::Relaxed));
            match live.find_map(|it| Some((it.batch.deadline?, it.clone()))) {
                None => self.submitted.wait(&mut state),
                Some((deadline, request)) if deadline <= Instant::now() => {
                    let (creator, number) = (&self.creator, request.number);
                    kernel_log::write(
                        Level::Notice,
                        format_args!(
                            "Fence expiration time out i915-{PCI_ADDRESS}:{creator}:{number:x}!"
                        ),
                    );
                    request.cancel.store(true, Ordering::Relaxed);
                }
                // Later requests have later deadlines, so a submission need not wake this thread.
                Some((deadline, request)) => {
                    drop(request);
                    self.banned.wait_until(&mut state, deadline);
                }
            }
        }
    }
}
