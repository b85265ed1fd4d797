//! Builds modules in a second worker, so that a compiler crash doesn't destroy running work.
//!
//! Builds run one at a time, so a crash or hang is always reported to the build that caused it. The
//! build worker, and the application's thread that sends it jobs, start on demand and exit when
//! idle.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use ze_safe::__private::request::BuildOutput;
use ze_safe::__private::{Reply, ReplyKind, Request, Responder, WaitMode};
use ze_safe::Result;

use crate::channel::{ApplicationMessage, decode, encode};
use crate::supervisor::{
    KillReason, Link, Role, WorkerHandle, WorkerSpawner, panic_error, start_error,
};

/// How long an idle build worker is kept, to save the next build the driver's start-up time.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// A runtime's queue of module builds. Dropping it kills the build worker, even during a build.
#[derive(Debug)]
pub struct Builds(Arc<Queue>);

/// The state that [`Builds`] shares with the thread that runs the jobs.
#[derive(Debug)]
struct Queue {
    spawner: Arc<WorkerSpawner>,
    /// The link to the main worker. Builds are registered there as pending requests, so that they
    /// fail like all other requests if the main worker dies.
    main: Arc<Link>,
    state: Mutex<State>,
    changed: Condvar,
}

/// The part of a [`Queue`] that its mutex protects.
#[derive(Debug, Default)]
struct State {
    jobs: VecDeque<Job>,
    has_thread: bool,
    /// The link to the build worker, if one is running.
    worker: Weak<Link>,
    closed: bool,
}

/// One module to build.
#[derive(Debug)]
struct Job {
    /// The tag under which the build is registered with the main worker's link.
    tag: u64,
    /// An encoded `Request::Compile`.
    request: Vec<u8>,
}

impl Builds {
    pub fn new(spawner: Arc<WorkerSpawner>, main: Arc<Link>) -> Self {
        Self(Arc::new(Queue {
            spawner,
            main,
            state: Mutex::default(),
            changed: Condvar::new(),
        }))
    }

    /// Queues a `Request::Compile`, and starts the build thread if it isn't running.
    pub fn submit(&self, request: &Request<'_>, responder: Responder) {
        let queue = &self.0;
        let Some(tag) = queue.main.register(None, responder) else {
            return;
        };
        let request = encode(request);
        let mut state = queue.state.lock();
        if !state.has_thread {
            let thread = thread::Builder::new().name("ze-builds".into());
            let served = queue.clone();
            if let Err(error) = thread.spawn(move || served.serve()) {
                drop(state);
                return queue.main.complete(tag, Err(start_error(error)));
            }
            state.has_thread = true;
        }
        state.jobs.push_back(Job { tag, request });
        queue.changed.notify_one();
    }
}

impl Drop for Builds {
    fn drop(&mut self) {
        if self.0.main.fork.has_forked() {
            return;
        }
        let mut state = self.0.state.lock();
        state.closed = true;
        if let Some(worker) = state.worker.upgrade() {
            worker.request_kill(KillReason::NotNeeded);
        }
        self.0.changed.notify_one();
    }
}

impl Queue {
    /// The body of the build thread.
    fn serve(&self) {
        crate::os::signals::block_all_but_faults();
        let mut worker = None;
        while let Some(job) = self.next(self.state.lock()) {
            // The `on_start` hook and `tracing` subscribers are the application's code and may
            // panic. If that ended this thread, the build would never complete.
            let built = panic::catch_unwind(AssertUnwindSafe(|| self.build(&mut worker, &job)));
            let built = built.unwrap_or_else(|_| Err(panic_error("starts the build worker")));
            self.main.complete(job.tag, built.map(Reply::Compile));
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

    /// Runs one job, starting a worker if there is no healthy one.
    fn build(&self, worker: &mut Option<WorkerHandle>, job: &Job) -> Result<BuildOutput> {
        let worker = match worker.take().filter(|it| it.check().is_ok()) {
            Some(healthy) => worker.insert(healthy),
            None => worker.insert(self.start_worker()?),
        };
        let request = decode(&job.request).expect("`submit` encoded a request");
        let message = |tag| ApplicationMessage::request(tag, &request, WaitMode::Async);
        worker.request_and_wait(message, ReplyKind::Compile, |reply| match reply {
            Reply::Compile(built) => built,
            _ => unreachable!("the link checks the kind of each reply"),
        })
    }

    fn start_worker(&self) -> Result<WorkerHandle> {
        let worker = self.spawner.start(Role::Builds, Arc::default())?;
        let mut state = self.state.lock();
        state.worker = Arc::downgrade(&worker.0);
        if state.closed {
            worker.request_kill(KillReason::NotNeeded);
        }
        Ok(worker)
    }
}
