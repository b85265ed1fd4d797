//! The thread that watches over one worker, from its start to its reaping.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ze_safe::Result;
use ze_safe::seam::{Health, make};

use super::link::Verdict;
use super::postmortem::{End, Postmortem};
use super::watchdog::{Hang, Sample, Watchdog};
use super::{Expected, Launcher, Link, Role, Supervised, cannot_start, exit, panicked};
use crate::channel::{Aside, Corrupt, GREETING, Order, Shared, encode};
use crate::os::child::{Child, Status};
use crate::os::inherited;
use crate::os::oom::OomCounter;
use crate::os::output::Relay;
use crate::os::signals;
use crate::os::socket::Socket;

/// How long a stuck thread has to write down where it is.
const PROBE: Duration = Duration::from_millis(500);
/// How often to look for a process's end where the system doesn't announce it.
const END_POLL: Duration = Duration::from_millis(2);

impl Launcher {
    /// Starts a worker, and waits until its driver is ready.
    pub fn start(self: &Arc<Self>, role: Role, health: Arc<Health>) -> Result<Supervised> {
        let worker = start_thread(self.clone(), self.command(role, &health), health)?;
        let driver = self.driver;
        worker.ask_and_wait(|tag| Order::Start { tag, driver }, Expected::Done, |_| ())?;
        worker.relay_output();
        tracing::debug!(target: "ze_isolate", pid = worker.id(), ?role, "the worker is ready");
        Ok(worker)
    }
}

/// Starts a thread, which starts the worker: the worker is killed when its parent thread ends, and
/// the caller's might end at any time.
fn start_thread(
    launcher: Arc<Launcher>,
    command: Command,
    health: Arc<Health>,
) -> Result<Supervised> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let supervise = move || {
        signals::block_all_but_faults();
        match Watch::new(launcher, command, health) {
            Ok(watch) => {
                let _ = sender.send(Ok(Supervised(watch.link.clone())));
                watch.run();
            }
            Err(error) => drop(sender.send(Err(error))),
        }
    };
    let thread = thread::Builder::new().name("ze-supervisor".into());
    thread.spawn(supervise).map_err(|it| cannot_start(&it))?;
    receiver.recv().expect("the thread reports how it fared")
}

struct Watch {
    launcher: Arc<Launcher>,
    link: Arc<Link>,
    shared: Arc<Shared>,
    /// Whether the worker's end of the socket is still open.
    connected: bool,
    oom: OomCounter,
    child: Child,
}

impl Watch {
    fn new(launcher: Arc<Launcher>, command: Command, health: Arc<Health>) -> Result<Self> {
        let refused = |error: io::Error| cannot_start(&error);
        let (shared, file) = Shared::create().map_err(refused)?;
        let core_dumps = launcher.settings.core_dumps.into();
        shared.header().core_dumps.store(core_dumps, Relaxed);
        let (socket, its_socket) = Socket::pair().map_err(refused)?;
        let inherited = inherited::list().map_err(refused)?;
        let greeted = socket.send_greeting(GREETING, [file.as_fd(), inherited.as_fd()]);
        greeted.map_err(refused)?;

        let spawned = Child::spawn(command, its_socket.0);
        let (child, pipes) = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => launcher.bad_program(error),
            _ if error.raw_os_error() == Some(libc::ENOEXEC) => launcher.bad_program(error),
            _ => refused(error),
        })?;
        let prints = launcher.prints.clone();
        let link = Link::new(child.id(), &shared, socket, pipes, prints, health);
        let link = Arc::new(link.map_err(refused)?);
        exit::remember(&link);
        Ok(Self {
            launcher,
            link,
            shared,
            connected: true,
            oom: OomCounter::new(),
            child,
        })
    }

    fn run(mut self) {
        // Wakers and subscribers are the application's code, and a panic in one must strand nobody.
        let watched = panic::catch_unwind(AssertUnwindSafe(|| {
            let end = self.watch();
            self.conclude(end);
        }));
        if watched.is_err() {
            let error = panicked("watches the worker");
            self.link.fail(error, Default::default());
        }
        let Self { child, link, .. } = self;
        drop(child);
        link.output.iter().for_each(Relay::finish);
    }

    fn watch(&mut self) -> End {
        let mut watchdog = Watchdog::new(self.launcher.settings.limits);
        let mut ticked = Instant::now();
        loop {
            self.sleep(watchdog.period().saturating_sub(ticked.elapsed()));
            // What the worker said before it died still counts, so this comes first.
            let status = self.status();
            self.link.relay_output();
            self.link.receive();
            let mut outcome = self.link.outbox.flush().map(|()| None);
            if outcome.is_ok() && ticked.elapsed() >= watchdog.period() {
                outcome = self.tick(&mut watchdog, ticked.elapsed());
                ticked = Instant::now();
            }
            if let Err(corrupt) = outcome {
                self.link.condemn(Verdict::Corrupt(corrupt));
            }
            match (self.link.verdict.get(), status, outcome) {
                (Some(verdict), ..) => return End::Condemned(verdict.clone()),
                (_, Some(status), _) => return End::Died(status),
                (.., Ok(Some(hang))) => return self.probe(hang),
                _ => {}
            }
        }
    }

    /// How the worker ended. Once it has sealed its epitaph, that tells more than a status would.
    fn status(&self) -> Option<Status> {
        let sealed = self.shared.header().epitaph.is_sealed();
        self.child.status().or(sealed.then_some(Status::Unknown))
    }

    fn sleep(&mut self, mut timeout: Duration) {
        if !self.connected && self.child.end().is_none() {
            timeout = timeout.min(END_POLL);
        }
        let socket = self.connected.then(|| self.link.socket.0.as_fd());
        let signs = [socket, self.child.end(), Some(self.link.alarm.as_fd())];
        let signs = signs.into_iter().flatten();
        let mut interests: Vec<_> = signs
            .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
            .chain(self.link.output.iter().flat_map(Relay::interests))
            .collect();
        let _ = poll(&mut interests, Timespec::try_from(timeout).ok().as_ref());
        self.connected = self.connected && self.link.socket.acknowledge();
    }

    fn tick(
        &mut self,
        watchdog: &mut Watchdog,
        elapsed: Duration,
    ) -> Result<Option<Hang>, Corrupt> {
        let header = self.shared.header();
        header.check()?;
        self.oom.tick();
        self.child.undo_terminal_stop();
        let sample = Sample {
            threads: header.slots.iter().map(|slot| slot.snapshot()).collect(),
            unread_from: self.link.outbox.unread_from()?,
            oldest_unanswered: self.link.oldest_unanswered(),
        };
        let excused =
            || self.link.output.iter().any(Relay::is_blocked) || self.child.is_held_by_debugger();
        Ok(watchdog.tick(&sample, elapsed, excused))
    }

    /// Asks a stuck thread where it is. A worker that is stopped, or in the kernel, doesn't say.
    fn probe(&mut self, hang: Hang) -> End {
        let thread = hang.thread.thread;
        self.link.socket.send(&encode(&Aside::Probe { thread }));
        let asked = Instant::now();
        while self.status().is_none() && asked.elapsed() < PROBE {
            self.sleep(END_POLL);
            self.link.relay_output();
        }
        End::Hung(hang)
    }

    fn conclude(&self, end: End) {
        let postmortem = Postmortem {
            launcher: &self.launcher,
            link: &self.link,
            header: self.shared.header(),
            oom: &self.oom,
        };
        // A core dump takes its time, and a kill would cut it short.
        let dumping = self.launcher.settings.core_dumps
            && postmortem.header.epitaph.is_sealed()
            && !matches!(end, End::Condemned(_));
        if !dumping {
            self.child.kill();
        }
        // Events come last, since a subscriber may need a lock that a waiting thread holds.
        let pid = self.link.id();
        match postmortem.explain(end) {
            Some((error, during)) => {
                self.launcher.count_failure();
                let error = self.link.fail(error, during);
                tracing::warn!(target: "ze_isolate", pid, %error, "the worker has failed");
            }
            None => {
                let error = make::worker("the worker has been shut down", "start a new one");
                self.link.fail(error, Default::default());
                tracing::debug!(target: "ze_isolate", pid, "the worker has ended");
            }
        }
        while dumping && self.child.status().is_none() {
            thread::sleep(END_POLL);
        }
    }
}
