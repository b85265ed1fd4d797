//! The supervisor thread, which starts one worker, watches it, reports its failure and reaps it.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ze_safe::__private::{Health, SharedFile, make};
use ze_safe::Result;

use super::link::KillReason;
use super::postmortem::{Outcome, Postmortem};
use super::watchdog::{Hang, Sample, Watchdog};
use super::{Link, Role, WorkerHandle, WorkerSpawner, exit, panic_error, start_error};
use crate::channel::{ApplicationMessage, ControlMessage, Corrupt, SharedMemory, VERSION, encode};
use crate::os::child::{Child, ExitStatus};
use crate::os::inherited;
use crate::os::oom::OomCounter;
use crate::os::output::Relay;
use crate::os::socket::Socket;
use crate::os::{signals, sigterm};
use ze_safe::__private::ReplyKind;

/// How long a hung thread is given to record its backtrace before the worker is killed.
const BACKTRACE_TIMEOUT: Duration = Duration::from_millis(500);
/// How often to check whether the process has exited, when there is no pidfd to wait on.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(2);

impl WorkerSpawner {
    /// Starts a worker, and waits until its driver is ready.
    pub fn start(self: &Arc<Self>, role: Role, health: Arc<Health>) -> Result<WorkerHandle> {
        let (spawner, command) = (self.clone(), self.command(role, &health));
        let (sender, receiver) = mpsc::sync_channel(1);
        // The supervisor thread starts the process. The calling thread can't do that itself,
        // because the worker asks Linux, with `PR_SET_PDEATHSIG`, to kill it when the thread that
        // started it exits.
        let supervise = move || {
            signals::block_all_but_faults();
            match Supervisor::new(spawner, command, health) {
                Ok(supervisor) => {
                    let is_spare = matches!(role, Role::Spare { .. });
                    supervisor.link.is_spare.store(is_spare, Relaxed);
                    let _ = sender.send(Ok(WorkerHandle(supervisor.link.clone())));
                    supervisor.run();
                }
                Err(error) => drop(sender.send(Err(error))),
            }
        };
        let thread = thread::Builder::new().name("ze-supervisor".into());
        thread.spawn(supervise).map_err(start_error)?;
        let worker = receiver.recv().expect("the thread always responds")?;

        let (choice, wait_timeout) = (self.driver, self.settings.timeouts.wait);
        let start = |tag| ApplicationMessage::Start {
            tag,
            choice,
            wait_timeout,
        };
        let empty_reply = ReplyKind::Bytes(Some(0));
        worker.request_and_wait(start, empty_reply, |_| ())?;
        worker.relay_output();
        tracing::debug!(target: "ze_isolate", pid = worker.id, ?role, "the worker is ready");
        Ok(worker)
    }
}

/// The state of a supervisor thread.
struct Supervisor {
    spawner: Arc<WorkerSpawner>,
    link: Arc<Link>,

    /// Whether the worker's end of the socket is still open.
    connected: bool,
    /// Whether the application has been seen to handle SIGTERM. This is remembered, because a
    /// handler may remove itself when the signal arrives.
    handles_sigterm: bool,
    oom: OomCounter,
    watchdog: Watchdog,
    child: Child,
}

impl Supervisor {
    /// Creates the shared memory and the socket, and starts the worker's process.
    fn new(spawner: Arc<WorkerSpawner>, command: Command, health: Arc<Health>) -> Result<Self> {
        let (shared, file) = SharedMemory::create().map_err(start_error)?;
        let core_dumps = spawner.settings.core_dumps.into();
        shared.header().core_dumps.store(core_dumps, Relaxed);
        let (socket, worker_socket) = Socket::pair().map_err(start_error)?;
        // This is a file that lists the inherited descriptors which the worker has to close.
        let inherited = inherited::list().map_err(start_error)?;
        let host_memory = SharedFile::create().map_err(start_error)?;
        let (descriptors, for_worker) = Socket::pair().map_err(start_error)?;
        let files = [
            file.as_fd(),
            host_memory.as_fd(),
            inherited.as_fd(),
            for_worker.0.as_fd(),
        ];
        let sent = socket.send_handshake(VERSION, files);
        sent.map_err(start_error)?;

        let spawned = Child::spawn(command, worker_socket.0);
        let (child, pipes) = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => spawner.program_error(error),
            _ if error.raw_os_error() == Some(libc::ENOEXEC) => spawner.program_error(error),
            _ => start_error(error),
        })?;
        let may_print = spawner.may_print.clone();
        let link = Link::new(
            child.id(),
            shared,
            host_memory,
            [socket, descriptors],
            pipes,
            may_print,
            health,
        );
        let link = Arc::new(link.map_err(start_error)?);
        // When the application exits, it has to forward the worker's remaining output.
        exit::register(&link);
        Ok(Self {
            watchdog: Watchdog::new(spawner.settings.timeouts),
            spawner,
            link,
            connected: true,
            handles_sigterm: sigterm::is_handled(),
            oom: OomCounter::new(),
            child,
        })
    }

    /// Watches the worker until it ends, reports the outcome, and reaps the process.
    fn run(mut self) {
        // A `tracing` subscriber is the application's code and may panic. Pending
        // requests must still be failed then, or their callers would wait for ever.
        let watched = panic::catch_unwind(AssertUnwindSafe(|| {
            let outcome = self.watch();
            self.report_outcome(outcome);
        }));
        if watched.is_err() {
            let error = panic_error("watches the worker");
            self.link.fail(error, Default::default());
        }
        let Self { child, link, .. } = self;
        drop(child);
        link.output.iter().for_each(Relay::finish);
    }

    /// Forwards messages and output, and runs the watchdog, until the worker dies, hangs or has to
    /// be killed.
    fn watch(&mut self) -> Outcome {
        let mut ticked = Instant::now();
        loop {
            self.sleep(self.watchdog.period().saturating_sub(ticked.elapsed()));
            // Read the status before the messages, so that everything that the worker sent before
            // it died is delivered before its death is reported.
            let status = self.status().or_else(|| self.status_after_sigterm());
            self.link.relay_output();
            self.link.receive();
            // `Err` means that the shared memory is corrupt, and `Ok(Some(_))` that the worker has
            // hung.
            let mut checked = self.link.outbox.flush().map(|()| None);
            if checked.is_ok() && ticked.elapsed() >= self.watchdog.period() {
                checked = self.tick(ticked.elapsed());
                ticked = Instant::now();
            }
            if let Err(corrupt) = checked {
                self.link.request_kill(KillReason::Corrupt(corrupt));
            }
            match (self.link.kill_reason.get(), status, checked) {
                (Some(kill_reason), ..) => return Outcome::KillRequested(kill_reason.clone()),
                (_, Some(status), _) => return Outcome::Died(status),
                (.., Ok(Some(hang))) => return self.capture_backtrace(hang),
                _ => {}
            }
        }
    }

    /// How the worker ended, or `None` while it is running. A worker with a complete crash record
    /// counts as ended even if its process has not exited yet.
    fn status(&self) -> Option<ExitStatus> {
        let complete = self.link.header().crash_record.is_complete();
        let recorded = complete.then_some(ExitStatus::Unknown);
        self.child.status().or(recorded)
    }

    /// Decides whether a SIGTERM that the worker has received should end it. The worker catches
    /// that signal and only sets a flag (see `os/sigterm.rs`). If the application handles or blocks
    /// SIGTERM, it keeps running and still needs its worker, so the flag is ignored. Otherwise this
    /// returns the status to report, and the supervisor then kills the worker.
    fn status_after_sigterm(&self) -> Option<ExitStatus> {
        let is_fatal = self.link.header().got_sigterm.swap(0, SeqCst) != 0
            && !(self.handles_sigterm || sigterm::is_handled())
            && !(self.spawner.blocks_sigterm || sigterm::is_blocked_on_main_thread());
        is_fatal.then_some(ExitStatus::Killed(libc::SIGTERM))
    }

    /// Sleeps until there is a notification, output or a kill request, or the worker exits, or
    /// `timeout` passes.
    fn sleep(&mut self, mut timeout: Duration) {
        if !self.connected && self.child.pidfd().is_none() {
            timeout = timeout.min(EXIT_POLL_INTERVAL);
        }
        let socket = self.connected.then(|| self.link.socket.0.as_fd());
        let kill_event = Some(self.link.kill_event.as_fd());
        let descriptors = [socket, self.child.pidfd(), kill_event];
        let mut poll_fds: Vec<_> = (descriptors.into_iter().flatten())
            .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
            .chain(self.link.output.iter().flat_map(Relay::poll_fds))
            .collect();
        let _ = poll(&mut poll_fds, Timespec::try_from(timeout).ok().as_ref());
        self.connected = self.connected && self.link.socket.take_notification();
    }

    /// Samples the worker's state for the watchdog. Returns the hang, if a time-out has expired.
    fn tick(&mut self, elapsed: Duration) -> Result<Option<Hang>, Corrupt> {
        let header = self.link.header();
        header.check()?;
        self.oom.tick();
        self.handles_sigterm |= sigterm::is_handled();
        self.child.resume_after_terminal_stop();
        let sample = Sample {
            threads: header.snapshots().collect(),
            reader_position_if_behind: self.link.outbox.reader_position_if_behind()?,
            oldest_pending: self.link.oldest_pending(),
        };
        let is_blocked_externally = || {
            self.link.output.iter().any(Relay::is_blocked) || self.child.is_stopped_by_debugger()
        };
        Ok(self.watchdog.tick(&sample, elapsed, is_blocked_externally))
    }

    /// Asks the hung thread to record its backtrace, and waits briefly for it. There is no
    /// backtrace if the worker is stopped, or if the thread is stuck in the operating system.
    fn capture_backtrace(&mut self, hang: Hang) -> Outcome {
        let thread = hang.thread.thread;
        let message = ControlMessage::CaptureBacktrace { thread };
        self.link.socket.send(&encode(&message));
        let mut waited = Duration::ZERO;
        while self.status().is_none() && waited < BACKTRACE_TIMEOUT {
            let start = Instant::now();
            self.sleep(EXIT_POLL_INTERVAL);
            self.link.relay_output();
            // As in the watchdog, time during which the whole machine was stalled doesn't count.
            waited += start.elapsed().min(2 * EXIT_POLL_INTERVAL);
        }
        Outcome::Hung(hang)
    }

    /// Kills the worker, and fails all pending and future requests with the error that explains its
    /// end.
    fn report_outcome(&self, outcome: Outcome) {
        let postmortem = Postmortem {
            spawner: &self.spawner,
            link: &self.link,

            oom: &self.oom,
        };
        // Don't kill a worker that is dumping core, because that would truncate the dump.
        let dumping = self.spawner.settings.core_dumps
            && self.link.header().crash_record.is_complete()
            && !matches!(outcome, Outcome::KillRequested(_));
        if !dumping {
            self.child.kill();
        }
        // Fail the pending requests before logging, because a `tracing` subscriber may need a lock
        // that a waiting thread holds.
        let pid = self.link.id;
        match postmortem.explain(outcome) {
            Some((error, during)) => {
                if !self.link.is_spare.load(Relaxed) {
                    self.spawner.failures.fetch_add(1, Relaxed);
                }
                let error = self.link.fail(error, during);
                tracing::warn!(target: "ze_isolate", pid, %error, "the worker has failed");
            }
            None => {
                let error = make::worker_error("the worker has been shut down", "start a new one");
                self.link.fail(error, Default::default());
                tracing::debug!(target: "ze_isolate", pid, "the worker has ended");
            }
        }
        while dumping && self.child.status().is_none() {
            thread::sleep(EXIT_POLL_INTERVAL);
        }
    }
}
