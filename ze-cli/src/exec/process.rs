//! Follows one process that has loaded a driver, through its [records](super::record).

#![allow(
    unsafe_code,
    reason = "views a shared file as atomics, and signals a thread"
)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use ze_isolate::__private::{ExitStatus, Hang, Mapping, Sample, Timeouts, Watchdog, is_stopped};
use ze_safe::__private::{Activity, Operation, ThreadSnapshot};
use ze_sys::Function;

use super::record::{BACKTRACE_SIGNAL, Kind, Status, Thread, decode, file, function_of, is_core};

/// How long the report of a lost device waits for the process to end. A program usually prints its
/// own error first, and the report should come last.
const LOSS_DELAY: Duration = Duration::from_secs(2);
/// How long a thread that is stuck has to record its backtrace.
const BACKTRACE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Process {
    folder: PathBuf,
    file: File,
    mapping: Mapping,
    watchdog: Watchdog,
    /// Each thread's count of polls at the last tick.
    polls: Vec<u64>,
    /// When the device was first seen to be lost.
    lost_since: Option<Instant>,
    is_loss_taken: bool,
    is_killed: bool,
    /// The time-out that has expired, until the process goes on.
    hang: Option<Hang>,
}

impl Process {
    pub fn open(folder: PathBuf, timeouts: Timeouts) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(folder.join(file::STATUS))?;
        if file.metadata()?.len() != size_of::<Status>() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self {
            mapping: Mapping::shared(file.as_fd(), &[(0, size_of::<Status>())])?,
            folder,
            file,
            watchdog: Watchdog::new(timeouts),
            polls: Vec::new(),
            lost_since: None,
            is_loss_taken: false,
            is_killed: false,
            hang: None,
        })
    }

    pub fn status(&self) -> &Status {
        // SAFETY: the mapping is page-aligned, is that long, and lives as long as `self`. A `Status`
        // is all atomics, so the other process may write any of it at any time.
        unsafe { &*self.mapping.start().cast() }
    }

    pub fn id(&self) -> u32 {
        self.status().process.load(Relaxed)
    }

    /// The fields of one of the process's files, or none if there is no such file.
    pub fn fields(&self, name: &str) -> Vec<Vec<u8>> {
        let bytes = fs::read(self.folder.join(name)).unwrap_or_default();
        decode(&bytes).map(Vec::from).collect()
    }

    /// The numbers in the names of the process's files that have this prefix, in order.
    pub fn ids(&self, prefix: &str) -> BTreeSet<u32> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries
            .filter_map(|it| it.file_name().to_str()?.strip_prefix(prefix)?.parse().ok())
            .collect()
    }

    /// Like [`fields`](Self::fields), for a file of text.
    pub fn texts(&self, name: &str) -> Vec<String> {
        let fields = self.fields(name).into_iter();
        fields
            .map(|it| String::from_utf8_lossy(&it).trim().into())
            .collect()
    }

    /// Whether the process has ended, or has replaced itself with another program.
    pub fn has_ended(&self) -> bool {
        self.file.try_lock().is_ok()
    }

    /// Whether a lost device has been reported, or the process was killed for a hang.
    pub fn is_explained(&self) -> bool {
        self.is_loss_taken || self.is_killed
    }

    /// Returns `true` once, when it is time to report that the device was lost.
    pub fn take_loss(&mut self, is_last_chance: bool) -> bool {
        if self.is_loss_taken || !self.status().lost.is_set() {
            return false;
        }
        let since = self.lost_since.get_or_insert_with(Instant::now);
        self.is_loss_taken = is_last_chance || since.elapsed() >= LOSS_DELAY;
        self.is_loss_taken
    }

    /// Advances the watchdog. Returns a time-out once, when it expires.
    pub fn take_hang(&mut self, elapsed: Duration) -> Option<Hang> {
        let (sample, id) = (self.sample(), self.id());
        let hang = self.watchdog.tick(&sample, elapsed, || is_stopped(id));
        // A thread stays on record if another has replaced the program during its call.
        let hang = hang.filter(|_| self.hang.is_none() && !self.is_killed && !self.has_ended())?;
        self.hang = Some(hang);
        self.hang
    }

    /// Returns `true` once, when a process that had timed out has made progress or has succeeded.
    pub fn take_recovery(&mut self, ended: Option<ExitStatus>) -> bool {
        let has_succeeded = match ended {
            Some(ExitStatus::Unknown) => self.status().succeeded.load(Relaxed) != 0,
            ended => ended == Some(ExitStatus::Exited(0)),
        };
        let progress = self.progress();
        let has_gone_on = |it: &mut Hang| has_succeeded || it.thread.progress != progress;
        !self.is_killed && self.hang.take_if(has_gone_on).is_some()
    }

    pub fn is_killed(&self) -> bool {
        self.is_killed
    }

    /// Gets the backtrace of the thread that is stuck, and kills the process.
    pub fn kill(&mut self, hang: Hang) {
        self.is_killed = true;
        self.status().wants_backtrace.store(1, Relaxed);
        if self.signal(hang.thread.thread, BACKTRACE_SIGNAL) {
            let start = Instant::now();
            while !self.status().crash.is_complete() && start.elapsed() < BACKTRACE_TIMEOUT {
                thread::sleep(Duration::from_millis(5));
            }
        }
        self.signal(self.id(), libc::SIGKILL);
    }

    /// Signals one of the process's threads, and returns whether it did.
    fn signal(&self, thread: u32, signal: i32) -> bool {
        // In another PID namespace the process has another id, and this one may be a stranger's.
        let maps = fs::read(format!("/proc/{}/maps", self.id())).unwrap_or_default();
        let name = self.folder.file_name().unwrap_or_default().as_bytes();
        let is_ours =
            self.id() != std::process::id() && maps.windows(name.len()).any(|it| it == name);
        // SAFETY: `tgkill` takes only numbers.
        is_ours && unsafe { libc::syscall(libc::SYS_tgkill, self.id(), thread, signal) } == 0
    }

    /// The progress of all the threads together, since one thread may well wait for the others' work.
    ///
    /// It is never 0, which stands for an idle thread. So a thread's timers start when it gets busy.
    fn progress(&self) -> u64 {
        let progress = self
            .status()
            .threads
            .iter()
            .map(|it| it.progress.load(Relaxed));
        progress.fold(0, u64::wrapping_add) << 1 | 1
    }

    /// Describes the threads in the terms of a worker's watchdog.
    fn sample(&mut self) -> Sample {
        let before = std::mem::take(&mut self.polls);
        let (threads, progress) = (&self.status().threads, self.progress());
        let polls = Vec::from_iter(threads.iter().map(|it| it.polls.load(Relaxed)));
        let snapshot = |(index, thread): (usize, &Thread)| {
            let function = busy_in(thread, before.get(index) != Some(&polls[index]))?;
            let is_waiting = Kind::of(function.name()) == Kind::Wait;
            Some(ThreadSnapshot {
                thread: thread.id.load(Relaxed),
                // The watchdog would apply the time-out for calls to a wait too.
                function: (!is_waiting).then_some(function),
                calls: polls[index],
                progress,
                activity: Activity::of(if is_waiting {
                    Operation::Wait
                } else {
                    Operation::Idle
                }),
            })
        };
        let threads = threads.iter().enumerate().map(snapshot).collect();
        self.polls = polls;
        Sample {
            threads,
            ..Sample::default()
        }
    }
}

/// The function that a thread is in, or that it keeps polling with. Sysman and the tools are left
/// out, because they have calls that wait for as long as nothing happens.
pub fn busy_in(thread: &Thread, has_polled: bool) -> Option<Function> {
    let polling = function_of(thread.polling.load(Relaxed)).filter(|_| has_polled);
    let function = function_of(thread.function.load(Relaxed));
    let is_query = |it: &Function| Kind::of(it.name()) == Kind::Query;
    let function = function
        .filter(|it| polling.is_none() || !is_query(it))
        .or(polling);
    function.filter(|it| is_core(it.name()))
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
