//! Configures and exits the worker's own process.

use std::ffi::c_int;
use std::fs::{self, File};
use std::{io, ptr};

use rustix::process::{self, Resource, Rlimit, Signal};

use super::socket::Socket;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Moves the socket from standard input to a private descriptor, so that neither the driver nor its
/// child processes can read from it.
pub fn take_socket() -> io::Result<Socket> {
    let socket = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?;
    if let Ok(nothing) = File::open("/dev/null") {
        rustix::stdio::dup2_stdin(nothing)?;
    }
    Ok(Socket(socket))
}

/// Sets this process's name, parent-death signal, OOM score, core limit and output buffering. None
/// of these is essential, so failures are ignored.
pub fn configure_as_worker(core_dumps: bool) {
    let _ = rustix::thread::set_name(c"ze-worker");
    // The signal is sent when the parent *thread* exits. That is the supervisor thread, which
    // normally outlives the worker. Watching the socket isn't enough: a stopped worker can't react
    // to it, and a child that the application has forked keeps it open.
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    // When memory runs out, Linux should kill the worker, which can be restarted, and not the
    // application.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");

    // Linux ignores a limit of 0 when it pipes core dumps to a program. A limit of 1 disables both
    // piped dumps and core files.
    let maximum = process::getrlimit(Resource::Core).maximum;
    let none = Some(maximum.unwrap_or(1).min(1));
    let current = if core_dumps { maximum } else { none };
    let _ = process::setrlimit(Resource::Core, Rlimit { current, maximum });

    // The driver prints the reason for an abort to C's `stdout`. If that were buffered, the text
    // would be lost in the crash.
    // SAFETY: glibc's `stdout` is always a valid stream, and no buffer is given.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0) };
}

pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid().cast_unsigned()
}

/// Exits without running exit handlers, because drivers have been known to crash and hang in
/// theirs.
pub fn exit_now(status: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
