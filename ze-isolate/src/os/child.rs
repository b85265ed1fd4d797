//! Controls a child process. This works even if the application reaps all children itself or
//! ignores SIGCHLD.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};

use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

/// Makes `waitid` report the child's state without blocking and without reaping it.
const PEEK: WaitIdOptions = WaitIdOptions::NOHANG.union(WaitIdOptions::NOWAIT);
const PEEK_EXIT: WaitIdOptions = PEEK.union(WaitIdOptions::EXITED);

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    /// It exited with this status.
    Exited(i32),
    /// This signal killed it.
    Killed(i32),
    /// The status is not available, as when the application has already reaped the process.
    Unknown,
}

/// A child process that is killed and reaped on drop. The drop blocks until the process is gone.
#[derive(Debug)]
pub struct Child {
    pid: Pid,
    /// Identifies the process even after its id has been reused. Some sandboxes don't provide
    /// pidfds.
    pidfd: Option<OwnedFd>,
}

impl Child {
    /// Starts the process. Also returns the pipes from its standard output and standard error.
    pub fn spawn(mut command: Command, stdin: OwnedFd) -> io::Result<(Self, [OwnedFd; 2])> {
        let ((stdout, child_stdout), (stderr, child_stderr)) = (io::pipe()?, io::pipe()?);
        command.stdin(Stdio::from(stdin));
        let pid = Pid::from_child(&command.stdout(child_stdout).stderr(child_stderr).spawn()?);
        let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok();
        // Keep the pidfd only if `waitid` accepts it. That fails on Linux 5.3, and also if the
        // child has already been reaped and its id now belongs to an unrelated process.
        let pidfd =
            pidfd.filter(|it| process::waitid(WaitId::PidFd(it.as_fd()), PEEK_EXIT).is_ok());
        Ok((Self { pid, pidfd }, [stdout.into(), stderr.into()]))
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// A descriptor that becomes readable when the process exits, if the system provides one.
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
        state_of(self.id()) == Some(b't')
    }

    /// Resumes the process if job control, rather than SIGSTOP, has stopped it.
    ///
    /// Ctrl-Z stops the whole process group. If the application handles that signal, or a debugger
    /// resumes it, it would otherwise keep running while its worker stays stopped.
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
            // While the child is alive, its id can't have been reused.
            None if self.status().is_none() => process::kill_process(self.pid, signal),
            None => Ok(()),
        };
    }

    fn target(&self) -> WaitId<'_> {
        self.pidfd().map_or(WaitId::Pid(self.pid), WaitId::PidFd)
    }
}

/// Whether a signal or a debugger has stopped a process.
pub fn is_stopped(process: u32) -> bool {
    matches!(state_of(process), Some(b't' | b'T'))
}

/// The letter with which Linux shows the state of a process.
fn state_of(process: u32) -> Option<u8> {
    let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    after_name.get(1).copied()
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let _ = retry_on_intr(|| process::waitid(self.target(), WaitIdOptions::EXITED));
    }
}
