//! Collects the times of a runtime's work into the profiles that are being recorded.
//!
//! The backend times the device's work. Its times are collected after each of the host's waits, so
//! that a crash can't take those of work whose results the host has seen, and also at intervals by
//! a thread. The profiles are in the application, so they continue across a recovery.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::{ReplyFuture, Session, block_on_timeout, oneshot};
use crate::protocol::{Inventory, Reply, Request, WaitMode, request};
use crate::report::profile::{HostSpan, Log, host_time, short_label};
use crate::types::{Id, Result};

/// How long the end of a profile waits for a worker to send the last times.
const LAST_TIMES_LIMIT: Duration = Duration::from_secs(5);

/// The most requests for times that may be unanswered. Each wait sends one, even if it times out,
/// so they could otherwise pile up while a worker is busy.
const MAX_UNANSWERED: usize = 256;

/// The profiles of one runtime. Several may be recorded at once.
#[derive(Debug, Default)]
pub(crate) struct Profiles {
    is_on: AtomicBool,
    /// The session whose backend is timing its work. It is locked while a request is sent, so
    /// that replies are added in order.
    session: Mutex<Option<Arc<Session>>>,
    logs: Mutex<Logs>,
    /// Each request for times holds a clone until its reply, so this counts the unanswered ones.
    unanswered: Arc<()>,
}

#[derive(Debug, Default)]
struct Logs {
    /// Each log, with the number that its owner knows it by.
    open: Vec<(u64, Log)>,
    opened: u64,
    /// The generation of the last session whose failure has been noted.
    failed: u64,
}

impl Profiles {
    /// Opens a log, and returns its number.
    pub(super) fn open(
        self: &Arc<Self>,
        current: &RwLock<Arc<Session>>,
        inventory: &Inventory,
    ) -> Result<u64> {
        // This fails if the driver can't time work, or if the session has failed.
        let probe = Arc::clone(&current.read());
        probe.request_blocking(request::CheckProfiling {})?;
        let names = inventory
            .devices
            .iter()
            .map(|it| it.properties.name.clone());
        let (log, mut session) = (Log::new(names.collect()), self.session.lock());
        if session.is_none() {
            *session = Some(self.attach(&Arc::clone(&current.read())));
        }
        let logs = &mut *self.logs.lock();
        logs.opened += 1;
        logs.open.push((logs.opened, log));
        Ok(logs.opened)
    }

    /// Makes a session's backend time its work, and tells it the labels of its timelines.
    fn attach(&self, session: &Arc<Session>) -> Arc<Session> {
        self.is_on.store(true, Relaxed);
        notify(session, request::SetProfiling { is_on: true });
        for (id, label) in session.health.journal.labels() {
            let label = short_label(&label);
            notify(session, request::LabelTimeline { id, label });
        }
        Arc::clone(session)
    }

    /// Removes a log. After the last one, the backend stops timing.
    pub(super) fn close(&self, number: u64) -> Option<Log> {
        let mut session = self.session.lock();
        let mut logs = self.logs.lock();
        let (_, log) = logs.open.extract_if(.., |it| it.0 == number).next()?;
        let last = session.take_if(|_| logs.open.is_empty());
        drop(logs);
        if let Some(last) = last {
            self.is_on.store(false, Relaxed);
            notify(&last, request::SetProfiling { is_on: false });
        }
        Some(log)
    }

    /// Collects the last times for a log, and removes it.
    pub(super) fn finish(self: &Arc<Self>, number: u64) -> Option<Log> {
        let unfinished = self.request_times(true).map(|reply| {
            let session = self.session.lock().clone();
            let held = session.map_or(0, |it| timelines_with_held_work(&it));
            let unfinished = block_on_timeout(LAST_TIMES_LIMIT, |_| reply);
            unfinished.map(|it| it.saturating_add(held))
        });
        let mut log = self.close(number)?;
        log.note_end(unfinished.unwrap_or(Ok(0)));
        Some(log)
    }

    /// Calls `visit` with a log, unless it has been closed.
    pub(super) fn with_log<T>(&self, number: u64, visit: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let mut logs = self.logs.lock();
        let (_, log) = logs.open.iter_mut().find(|it| it.0 == number)?;
        Some(visit(log))
    }

    /// Collects the times that are ready, without waiting. The future ends when they have been added
    /// to the logs, which happens even if it is dropped.
    pub(super) fn collect(self: &Arc<Self>) -> Option<ReplyFuture<u64>> {
        (Arc::strong_count(&self.unanswered) <= MAX_UNANSWERED)
            .then(|| self.request_times(false))?
    }

    /// Asks the backend for its times. The future gives the number of pieces of work that have not
    /// finished.
    fn request_times(self: &Arc<Self>, is_last: bool) -> Option<ReplyFuture<u64>> {
        let session = self.session.lock();
        let session = session.as_ref()?;
        let (profiles, health) = (Arc::clone(self), Arc::clone(&session.health));
        let ((sender, reply), generation) = (oneshot(), session.generation);
        let unanswered = Arc::clone(&self.unanswered);
        let responder = move |reply: Result<Reply<'_>>| {
            drop(unanswered);
            let logs = &mut *profiles.logs.lock();
            let unfinished = reply.map(|reply| {
                let Reply::CollectTimes(times) = reply else {
                    return 0;
                };
                logs.open.iter_mut().for_each(|it| it.1.add_times(&times));
                times.unfinished
            });
            if let Err(error) = health.check()
                && logs.failed < generation
            {
                logs.failed = generation;
                logs.open.iter_mut().for_each(|it| it.1.add_failure(&error));
            }
            sender.send(health.check().and(unfinished));
        };
        // In this process, the request runs on the caller's thread. A wait for one context must not
        // be delayed by another context that is in a long call.
        let skips_busy_contexts = !is_last && session.backend.is_in_process();
        // This is not noted in the journal, where it would displace the user's operations.
        let request = request::CollectTimes {
            skips_busy_contexts,
        }
        .into();
        session.request_now(&request, WaitMode::NO_SPIN, Box::new(responder));
        Some(reply)
    }

    /// Calls `publish`, which makes `new` the runtime's current session, and profiles that session
    /// from then on.
    pub(super) fn make_session_current(&self, new: &Arc<Session>, publish: impl FnOnce()) {
        let mut session = self.session.lock();
        if session.is_some() {
            *session = Some(self.attach(new));
        }
        publish();
    }

    /// Tells the backend a timeline's new label, which the journal already has.
    pub(super) fn set_label(&self, id: Id, label: &str) {
        if let Some(session) = &*self.session.lock() {
            let label = short_label(label);
            notify(session, request::LabelTimeline { id, label });
        }
    }

    /// Starts timing a period on the host, if a profile is being recorded. The period ends when the
    /// timer is dropped.
    #[inline(always)]
    pub(crate) fn start_timer(
        self: &Arc<Self>,
        name: &'static str,
        wait_mode: WaitMode,
        detail: impl FnOnce() -> String,
    ) -> Option<Box<ProfileTimer>> {
        (self.is_on.load(Relaxed)).then(|| self.new_timer(name, wait_mode, detail()))?
    }

    #[cold]
    fn new_timer(
        self: &Arc<Self>,
        name: &'static str,
        wait_mode: WaitMode,
        detail: String,
    ) -> Option<Box<ProfileTimer>> {
        // A call with no time left only polls, and a loop of those would fill the trace.
        if matches!(wait_mode, WaitMode::Blocking(Some(deadline)) if deadline <= Instant::now()) {
            return None;
        }
        let thread = (wait_mode != WaitMode::Async).then(|| {
            let id = rustix::thread::gettid().as_raw_pid().cast_unsigned();
            // Perfetto reports a track with an empty name as an error.
            let name = thread::current()
                .name()
                .filter(|it| !it.is_empty())
                .map(str::to_owned);
            (id, name.unwrap_or_else(|| format!("thread {id}")))
        });
        let (profiles, start) = (Arc::clone(self), host_time());
        let span = HostSpan {
            name,
            detail,
            thread,
            start,
            end: start,
        };
        Some(Box::new(ProfileTimer { profiles, span }))
    }
}

/// Counts the timelines that have work which the backend has not been given yet.
fn timelines_with_held_work(session: &Session) -> u64 {
    // `last_held_points` can still list a timeline whose work has all been released.
    let held = session.last_held_points().into_iter();
    held.filter(|it| session.health.journal.is_busy(it.timeline))
        .count() as u64
}

/// Sends a request whose reply doesn't matter. If the session has failed, its next call says so.
fn notify<'a>(session: &Session, request: impl Into<Request<'a>>) {
    session.request_now(&request.into(), WaitMode::NO_SPIN, Box::new(|_| ()));
}

/// Times a period on the host, and adds it to each open profile when it is dropped.
#[derive(Debug)]
pub(crate) struct ProfileTimer {
    profiles: Arc<Profiles>,
    span: HostSpan,
}

impl Drop for ProfileTimer {
    #[cold]
    fn drop(&mut self) {
        self.span.end = host_time();
        for (_, log) in &mut self.profiles.logs.lock().open {
            log.add_host_span(&self.span);
        }
        self.profiles.collect();
    }
}
