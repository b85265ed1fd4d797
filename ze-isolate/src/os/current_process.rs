//! What a worker does to its own process.

use std::ffi::c_int;
use std::fs::{self, File};
use std::{io, ptr};

use rustix::process::{self, Resource, Rlimit, Signal};

use super::socket::Socket;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Takes the socket off standard input, where the driver and its children would find it.
pub fn take_socket() -> io::Result<Socket> {
    let socket = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?;
    if let Ok(nothing) = File::open("/dev/null") {
        rustix::stdio::dup2_stdin(nothing)?;
    }
    Ok(Socket(socket))
}

/// Makes this process a worker in the system's eyes. Each step is a courtesy, and may be refused.
pub fn configure_as_worker(core_dumps: bool) {
    let _ = rustix::thread::set_name(c"ze-worker");
    // This fires when the parent *thread* ends, which is the supervisor's and outlives the worker.
    // Unlike the socket's end, it also reaches a worker that is stopped, or whose application has
    // left a forked child behind.
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    // When memory runs out, the process that can be restarted should be the one to go.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");

    // A limit of 0 doesn't hold for a core that is piped to a program. One of 1 holds for both.
    let maximum = process::getrlimit(Resource::Core).maximum;
    let none = Some(maximum.unwrap_or(1).min(1));
    let current = if core_dumps { maximum } else { none };
    let _ = process::setrlimit(Resource::Core, Rlimit { current, maximum });

    // The driver explains an abort on C's standard output, whose buffer would die with it.
    // SAFETY: glibc's `stdout` is always a valid stream, and no buffer is given.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0) };
}

pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid().cast_unsigned()
}

/// Ends the process with no exit handlers, in which drivers have crashed and hung.
pub fn exit_now(status: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
