//! A child process, in an application that may reap children itself or ignore SIGCHLD.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};

use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

const PEEK: WaitIdOptions = WaitIdOptions::NOHANG.union(WaitIdOptions::NOWAIT);
const PEEK_EXIT: WaitIdOptions = PEEK.union(WaitIdOptions::EXITED);

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Exited(i32),
    Killed(i32),
    /// Somebody else reaped it.
    Unknown,
}

/// A child that is killed and reaped on drop, which blocks for as long as it can't be killed.
#[derive(Debug)]
pub struct Child {
    pid: Pid,
    /// Names the process even once its id has been reused. Some sandboxes have none.
    pidfd: Option<OwnedFd>,
}

impl Child {
    /// Also returns the pipes from the child's standard output and error.
    pub fn spawn(mut command: Command, stdin: OwnedFd) -> io::Result<(Self, [OwnedFd; 2])> {
        let ((stdout, child_stdout), (stderr, child_stderr)) = (io::pipe()?, io::pipe()?);
        command.stdin(Stdio::from(stdin));
        let pid = Pid::from_child(&command.stdout(child_stdout).stderr(child_stderr).spawn()?);
        let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok();
        // Linux 5.3 makes one, but can't wait for it. Nor can anyone if the id is a stranger's by now.
        let pidfd =
            pidfd.filter(|it| process::waitid(WaitId::PidFd(it.as_fd()), PEEK_EXIT).is_ok());
        Ok((Self { pid, pidfd }, [stdout.into(), stderr.into()]))
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// Becomes readable when the process has ended.
    pub fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    /// How the process ended, or `None` while it lives. This doesn't reap it.
    pub fn status(&self) -> Option<ExitStatus> {
        let Ok(status) = process::waitid(self.target(), PEEK_EXIT) else {
            return Some(ExitStatus::Unknown);
        };
        let status = status?;
        let killed = status.terminating_signal().map(ExitStatus::Killed);
        killed.or(status.exit_status().map(ExitStatus::Exited))
    }

    /// Whether a debugger has stopped the process.
    pub fn is_stopped_by_debugger(&self) -> bool {
        let stat = std::fs::read(format!("/proc/{}/stat", self.id())).unwrap_or_default();
        let after_name = stat.rsplit(|&byte| byte == b')').next();
        after_name.is_some_and(|rest| rest.starts_with(b" t"))
    }

    /// Lets the process go on if a terminal has stopped it.
    ///
    /// Ctrl-Z reaches the whole group. An application that handles it, or that a debugger resumes,
    /// would otherwise run on without its worker.
    pub fn resume_after_terminal_stop(&self) {
        let stopped = process::waitid(self.target(), PEEK | WaitIdOptions::STOPPED);
        let signal = stopped.ok().flatten().and_then(|it| it.stopping_signal());
        if signal.is_some_and(|signal| signal != libc::SIGSTOP) {
            self.send(Signal::CONT);
        }
    }

    pub fn kill(&self) {
        self.send(Signal::KILL);
    }

    fn send(&self, signal: Signal) {
        let _ = match &self.pidfd {
            Some(pidfd) => process::pidfd_send_signal(pidfd, signal),
            // An id that still names a living child has not been reused.
            None if self.status().is_none() => process::kill_process(self.pid, signal),
            None => Ok(()),
        };
    }

    fn target(&self) -> WaitId<'_> {
        self.pidfd().map_or(WaitId::Pid(self.pid), WaitId::PidFd)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let _ = retry_on_intr(|| process::waitid(self.target(), WaitIdOptions::EXITED));
    }
}
