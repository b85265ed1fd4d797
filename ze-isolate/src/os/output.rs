//! Forwards a worker's standard output and error to the application's, and keeps the most recent
//! output for crash reports.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// How many bytes of each output stream a crash report holds.
const TAIL_LEN: usize = 8 << 10;
/// The size of an ordinary read, which is a pipe's capacity on a system with 4 KiB pages.
const READ_SIZE: usize = 64 << 10;
/// When this many bytes are waiting to be forwarded, reading stops and the worker's writes block.
const MAX_BACKLOG: usize = 1 << 20;

/// Registers `handler` to run when this process exits, or when this library is unloaded.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function, and glibc forgets it when it unloads its code.
    unsafe { libc::atexit(handler) };
}

/// Forwards one output stream. It writes directly to the descriptor, because the application may
/// hold the lock on `std::io::stdout` while it waits for the worker. It writes only as much as the
/// descriptor accepts without blocking.
#[derive(Debug)]
pub struct Relay {
    from: OwnedFd,
    to: BorrowedFd<'static>,
    state: Mutex<State>,
}

/// The buffers of a [`Relay`].
#[derive(Debug, Default)]
struct State {
    /// The buffer for one read from the pipe.
    chunk: Vec<u8>,
    /// Output that has been read but not yet forwarded.
    unsent: VecDeque<u8>,
    /// The most recent output, for a crash report.
    tail: Vec<u8>,
    closed: bool,
}

impl Relay {
    /// Relays for the pipes from a worker's standard output and error.
    pub fn pair([stdout, stderr]: [OwnedFd; 2]) -> io::Result<[Self; 2]> {
        let relay = |from, to| {
            rustix::io::ioctl_fionbio(&from, true)?;
            let state = Mutex::default();
            io::Result::Ok(Self { from, to, state })
        };
        Ok([
            relay(stdout, rustix::stdio::stdout())?,
            relay(stderr, rustix::stdio::stderr())?,
        ])
    }

    /// The descriptors to poll in order to learn when [`pump`](Self::pump) has work to do.
    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let state = self.state.lock();
        let reading = !state.closed && state.unsent.len() < MAX_BACKLOG;
        let from = reading.then(|| PollFd::new(&self.from, PollFlags::IN));
        let to = (!state.unsent.is_empty()).then(|| PollFd::new(&self.to, PollFlags::OUT));
        from.into_iter().chain(to)
    }

    /// Whether the application's own output is being consumed so slowly that the worker's writes
    /// block.
    pub fn is_blocked(&self) -> bool {
        self.state.lock().unsent.len() >= MAX_BACKLOG
    }

    /// Forwards as much output as possible without blocking.
    pub fn pump(&self) {
        let state = &mut *self.state.lock();
        if state.unsent.len() < MAX_BACKLOG {
            self.receive(state);
        }
        self.send(state);
    }

    /// The last [`TAIL_LEN`] bytes that the worker has written.
    pub fn tail(&self) -> String {
        let state = &mut *self.state.lock();
        self.receive(state);
        self.send(state);
        String::from_utf8_lossy(&state.tail).into_owned()
    }

    /// Forwards everything that the worker has written so far, blocking if necessary.
    pub fn finish(&self) {
        let state = &mut *self.state.lock();
        self.receive(state);
        while !state.unsent.is_empty() {
            let _ = poll(&mut [PollFd::new(&self.to, PollFlags::OUT)], None);
            self.send(state);
        }
    }

    /// Reads everything that is in the pipe.
    fn receive(&self, state: &mut State) {
        state.chunk.clear();
        state.chunk.reserve(READ_SIZE);
        let count = rustix::io::read(&self.from, spare_capacity(&mut state.chunk));
        state.closed |= count == Ok(0);
        // A pipe holds more if pages are larger, or if the worker has resized it.
        if state.chunk.len() == state.chunk.capacity()
            && let Ok(rest @ 1..) = rustix::io::ioctl_fionread(&self.from)
        {
            state.chunk.reserve_exact(rest as usize);
            let _ = rustix::io::read(&self.from, spare_capacity(&mut state.chunk));
        }
        state.unsent.extend(&state.chunk);
        state.tail.extend(&state.chunk);
        state
            .tail
            .drain(..state.tail.len().saturating_sub(TAIL_LEN));
    }

    fn send(&self, state: &mut State) {
        let now = Some(&Timespec::default());
        while !state.unsent.is_empty()
            && poll(&mut [PollFd::new(&self.to, PollFlags::OUT)], now) == Ok(1)
        {
            let (next, _) = state.unsent.as_slices();
            match rustix::io::write(self.to, &next[..next.len().min(libc::PIPE_BUF)]) {
                Ok(count @ 1..) => drop(state.unsent.drain(..count)),
                Err(Errno::AGAIN | Errno::INTR) => break,
                _ => state.unsent.clear(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;
    use std::os::fd::{AsFd, AsRawFd};

    use super::*;

    #[test]
    fn tail_has_the_last_line_of_a_pipe_that_is_larger_than_one_read() {
        let (from, mut worker) = io::pipe().unwrap();
        // SAFETY: the descriptor is open, and the command takes an integer.
        let capacity = unsafe { libc::fcntl(from.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) };
        assert!(capacity >= 1 << 20);
        worker.write_all(&vec![b'.'; 900 << 10]).unwrap();
        worker.write_all(b"last words").unwrap();
        let null: &File = Box::leak(File::create("/dev/null").unwrap().into());
        let relay = Relay {
            from: from.into(),
            to: null.as_fd(),
            state: Mutex::default(),
        };
        assert!(relay.tail().ends_with(".last words"));
    }
}
