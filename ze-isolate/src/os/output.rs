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
/// The capacity of a pipe. A read of this size gets everything that has been written.
const PIPE_CAPACITY: usize = 64 << 10;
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

    fn receive(&self, state: &mut State) {
        state.chunk.clear();
        state.chunk.reserve(PIPE_CAPACITY);
        let count = rustix::io::read(&self.from, spare_capacity(&mut state.chunk));
        state.closed |= count == Ok(0);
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
