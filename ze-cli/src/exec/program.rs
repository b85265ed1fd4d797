//! Starts the program, and stands in for it: signals to `ze` reach the program, and `ze` stops and
//! ends as the program does.
//!
//! The program stays in the process group of `ze`, and has its terminal and its descriptors.

#![allow(unsafe_code, reason = "signals, and the set-up of a child process")]

use std::ffi::{OsString, c_int};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use libc::{
    SIG_DFL, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN,
    SIGTTOU, SIGWINCH,
};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use ze_isolate::__private::ExitStatus;

/// The signals with which a terminal stops a job.
const STOPS: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

/// The action for SIGPIPE that `ze` inherited. Rust's runtime replaces it before `main`.
static INHERITED_SIGPIPE: AtomicUsize = AtomicUsize::new(SIG_DFL);

/// Which standard streams `ze` inherited closed. Rust's runtime opens `/dev/null` in their place.
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; _];

#[used]
#[unsafe(link_section = ".init_array")]
static SAVE_INHERITED: extern "C" fn() = {
    extern "C" fn save() {
        // SAFETY: all zeros is a valid `sigaction`, and this changes no action.
        let action = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(SIGPIPE, ptr::null(), &mut action);
            action
        };
        INHERITED_SIGPIPE.store(action.sa_sigaction, Relaxed);
        for (fd, was_closed) in (0..).zip(&WAS_CLOSED) {
            // SAFETY: this only reads a descriptor's flags.
            was_closed.store(unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0, Relaxed);
        }
    }
    save
};

/// Shows that `ze` has blocked every signal, so that it can wait for them. It holds the settings
/// that `ze` inherited, which the program gets back.
#[derive(Clone, Copy)]
pub struct Signals {
    mask: libc::sigset_t,
    sigchld: libc::sighandler_t,
}

impl Signals {
    pub fn block() -> Self {
        // SAFETY: all zeros is a valid set, and no handler is installed. With SIGCHLD ignored, Linux
        // would discard the program's exit status.
        unsafe {
            let mut mask = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_SETMASK, &every_signal(), &mut mask);
            let sigchld = libc::signal(SIGCHLD, SIG_DFL);
            Self { mask, sigchld }
        }
    }
}

/// The program's first process.
pub struct Program {
    pid: Pid,
    /// The signal that has stopped the program, while it is stopped.
    stopped_by: Option<c_int>,
    /// Whether `ze` has been told to stop, and has not done so yet.
    is_stop_requested: bool,
}

impl Program {
    pub fn start(
        words: &[OsString],
        variables: Vec<(OsString, OsString)>,
        &signals: &Signals,
    ) -> io::Result<Self> {
        let ze = process::getpid();
        // Orphans become children of `ze`, so that it can tell whether any is still running.
        let _ = process::set_child_subreaper(Some(ze));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(variables);
        // SAFETY: the closure only makes system calls. An inherited action is never a handler.
        unsafe {
            command.pre_exec(move || {
                // SIGKILL can't be passed on, so Linux has to do that.
                process::set_parent_process_death_signal(Some(Signal::KILL))?;
                if process::getppid() != Some(ze) {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                for (fd, _) in (0..).zip(&WAS_CLOSED).filter(|it| it.1.load(Relaxed)) {
                    libc::close(fd);
                }
                libc::signal(SIGPIPE, INHERITED_SIGPIPE.load(Relaxed));
                libc::signal(SIGCHLD, signals.sigchld);
                libc::pthread_sigmask(libc::SIG_SETMASK, &signals.mask, ptr::null_mut());
                Ok(())
            })
        };
        Ok(Self {
            pid: Pid::from_child(&command.spawn()?),
            stopped_by: None,
            is_stop_requested: false,
        })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// Passes signals on until the program ends, or for this long.
    pub fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(status) = self.reap() {
                return Some(status);
            }
            self.stop_with_program();
            let info = next_signal(deadline.checked_duration_since(Instant::now())?)?;
            self.receive(&info);
        }
    }

    /// Whether any process that the program started is still running, once the program has ended.
    pub fn has_left_processes(&mut self) -> bool {
        self.reap();
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        process::waitid(WaitId::All, peek).is_ok()
    }

    /// Takes each change in the state of a child. Returns the program's status if it has ended.
    fn reap(&mut self) -> Option<ExitStatus> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let mut ended = None;
        while let Ok(Some((pid, status))) = process::wait(options) {
            if pid == self.pid {
                self.stopped_by = status.stopping_signal();
                let killed = status.terminating_signal().map(ExitStatus::Killed);
                ended = killed.or(status.exit_status().map(ExitStatus::Exited));
            }
        }
        ended
    }

    /// Stops `ze` if job control has stopped the program, so that the shell sees the job stop.
    ///
    /// A process that is stopped on its own may be resumed on its own too, which would leave `ze`
    /// stopped for ever. So `ze` stops only if it has been told to as well.
    fn stop_with_program(&mut self) {
        if let Some(signal) = self.stopped_by.filter(|_| self.is_stop_requested) {
            (self.stopped_by, self.is_stop_requested) = (None, false);
            raise(if STOPS.contains(&signal) {
                signal
            } else {
                SIGSTOP
            });
        }
    }

    fn receive(&mut self, info: &libc::siginfo_t) {
        let signal = info.si_signo;
        if signal == SIGCONT || STOPS.contains(&signal) {
            self.is_stop_requested = signal != SIGCONT;
        }
        let is_session_leader = || process::getsid(None) == Ok(process::getpid());
        let has_reached_program = match (info.si_code, signal) {
            (_, SIGCHLD) => true,
            // A terminal signals the whole group, except that a hang-up goes to the session's leader.
            (libc::SI_KERNEL, SIGHUP | SIGCONT) => !is_session_leader(),
            (libc::SI_KERNEL, SIGINT | SIGQUIT | SIGWINCH | SIGTSTP | SIGTTIN | SIGTTOU) => true,
            // The program has signalled its own group, or `ze` has written to a closed pipe.
            (libc::SI_USER, _) => {
                // SAFETY: a signal with this code has a sender.
                let sender = unsafe { info.si_pid() }.cast_unsigned();
                sender == self.id() || sender == std::process::id()
            }
            _ => false,
        };
        if !has_reached_program {
            // SAFETY: the program has not been reaped, so the id is still its own.
            unsafe { libc::kill(self.pid.as_raw_pid(), signal) };
        }
    }
}

/// Returns the exit code for a program's status, or dies of the signal that killed the program.
pub fn end_like(status: ExitStatus) -> ExitCode {
    match status {
        ExitStatus::Exited(code) => ExitCode::from(code as u8),
        ExitStatus::Killed(signal) => {
            // A core dump of `ze` would replace the program's.
            let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
            raise(signal);
            // The first process of a container is immune to its own signals.
            ExitCode::from(128 + signal as u8)
        }
        ExitStatus::Unknown => ExitCode::FAILURE,
    }
}

/// Has a signal take its default action on `ze`.
fn raise(signal: c_int) {
    // SAFETY: all zeros is an empty set, and no handler is installed.
    unsafe {
        let mut only = mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &only, ptr::null_mut());
    }
}

fn every_signal() -> libc::sigset_t {
    // SAFETY: all zeros is a valid set.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&mut set);
        set
    }
}

fn next_signal(timeout: Duration) -> Option<libc::siginfo_t> {
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs().cast_signed(),
        tv_nsec: timeout.subsec_nanos().into(),
    };
    // SAFETY: all zeros is a valid `siginfo_t`.
    unsafe {
        let mut info = mem::zeroed();
        (libc::sigtimedwait(&every_signal(), &mut info, &timeout) > 0).then_some(info)
    }
}
