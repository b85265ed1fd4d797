//! Keeps a compiler from outliving an application that is killed.

#![allow(unsafe_code, reason = "this runs between `fork` and `exec`")]

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Asks Linux to kill the child when the thread that starts it ends. That thread waits for the
/// child, so it ends first only if its whole process does.
pub(crate) fn end_with_this_thread(command: &mut Command) -> &mut Command {
    let parent = getpid();
    let set_signal = move || {
        // A sandbox may refuse this call. The compiler runs anyway.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        match getppid() {
            // The application died before the signal was set.
            Some(other) if other != parent => Err(Errno::SRCH.into()),
            _ => Ok(()),
        }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(set_signal) }
}
