//! Builds modules in a second worker, so that a compiler's crash takes no running work down.
//!
//! Builds run one at a time, so a crash or hang is that of the one build that is blamed for it. The
//! worker, and the thread here that feeds it, start on demand and end when idle.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use ze_safe::Result;
use ze_safe::seam::{Pace, Reply, Request, Responder};

use crate::channel::{HostMessage, decode, encode};
use crate::supervisor::{
    Expected, KillReason, Launcher, Link, Role, WorkerHandle, panic_error, start_error,
};

/// How long the worker outlives its last build. Starting one costs a driver's start-up.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// Dropping this ends the worker, even in the middle of a build.
#[derive(Debug)]
pub struct Builds(Arc<Queue>);

#[derive(Debug)]
struct Queue {
    launcher: Arc<Launcher>,
    /// Holds the responders, so that they hear of the main worker's failure like all others.
    main: Arc<Link>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    jobs: VecDeque<Job>,
    has_thread: bool,
    worker: Weak<Link>,
    closed: bool,
}

#[derive(Debug)]
struct Job {
    tag: u64,
    /// An encoded `Request::Compile`.
    request: Vec<u8>,
}

impl Builds {
    pub fn new(launcher: Arc<Launcher>, main: Arc<Link>) -> Self {
        Self(Arc::new(Queue {
            launcher,
            main,
            state: Mutex::default(),
            changed: Condvar::new(),
        }))
    }

    pub fn submit(&self, request: &Request<'_>, responder: Responder) {
        let queue = &self.0;
        let Some(tag) = queue.main.register(Expected::Elsewhere, responder) else {
            return;
        };
        let request = encode(request);
        let mut state = queue.state.lock();
        if !state.has_thread {
            let thread = thread::Builder::new().name("ze-builds".into());
            let served = queue.clone();
            if let Err(error) = thread.spawn(move || served.serve()) {
                drop(state);
                return queue.main.complete(tag, Err(start_error(&error)));
            }
            state.has_thread = true;
        }
        state.jobs.push_back(Job { tag, request });
        queue.changed.notify_one();
    }
}

impl Drop for Builds {
    fn drop(&mut self) {
        if self.0.main.has_forked() {
            return;
        }
        let mut state = self.0.state.lock();
        state.closed = true;
        state
            .worker
            .upgrade()
            .inspect(|worker| worker.request_kill(KillReason::NotNeeded));
        self.0.changed.notify_one();
    }
}

impl Queue {
    fn serve(&self) {
        crate::os::signals::block_all_but_faults();
        let mut worker = None;
        while let Some(job) = self.next(self.state.lock()) {
            // The hook and subscribers are the application's code, and nothing watches this thread.
            let built = panic::catch_unwind(AssertUnwindSafe(|| self.build(&mut worker, &job)));
            match built.unwrap_or_else(|_| Err(panic_error("starts a worker for builds"))) {
                Ok((ref binary, ref log)) => {
                    self.main
                        .complete(job.tag, Ok(Reply::Binary { binary, log }));
                }
                Err(error) => self.main.complete(job.tag, Err(error)),
            }
        }
    }

    /// The next job, or `None` when it is time for this thread to end.
    fn next(&self, mut state: MutexGuard<'_, State>) -> Option<Job> {
        let idle = |state: &mut State| state.jobs.is_empty() && !state.closed;
        self.changed.wait_while_for(&mut state, idle, IDLE_TIMEOUT);
        let wanted = !state.closed && self.main.check().is_ok();
        let job = state.jobs.pop_front().filter(|_| wanted);
        state.has_thread = job.is_some();
        job
    }

    fn build(&self, worker: &mut Option<WorkerHandle>, job: &Job) -> Result<(Vec<u8>, String)> {
        let worker = match worker.take().filter(|it| it.check().is_ok()) {
            Some(healthy) => worker.insert(healthy),
            None => worker.insert(self.start_worker()?),
        };
        let request = decode(&job.request).expect("`submit` encoded a request");
        let message = |tag| HostMessage::request(tag, &request, Pace::Async);
        worker.request_and_wait(message, Expected::Binary, |reply| match reply {
            Reply::Binary { binary, log } => (binary.to_vec(), log.to_owned()),
            _ => unreachable!("the link checks the kind of each reply"),
        })
    }

    fn start_worker(&self) -> Result<WorkerHandle> {
        let worker = self.launcher.start(Role::Builds, Arc::default())?;
        let mut state = self.state.lock();
        state.worker = Arc::downgrade(&worker.link());
        if state.closed {
            worker.request_kill(KillReason::NotNeeded);
        }
        Ok(worker)
    }
}
