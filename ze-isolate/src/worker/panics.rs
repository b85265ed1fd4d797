//! Reports a panic in the worker as a crash.

use std::cell::RefCell;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::channel::ExitReason;
use crate::os::{crash, unwind};

/// Whether one of the user's functions is running. It may catch its own panics and those of its
/// threads, so a panic is not fatal at once.
static IN_USER_CODE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// This thread's most recent panic in the user's code, to report if nothing catches it.
    static LAST: RefCell<Panic> = RefCell::default();
}

/// The message and backtrace of a panic.
#[derive(Default)]
struct Panic {
    message: String,
    frames: Vec<u64>,
}

impl Panic {
    fn record_and_exit(&self) -> ! {
        crash::record_and_exit(ExitReason::Panic, |record| {
            record.message.push(self.message.as_bytes());
            self.frames.iter().all(|&frame| record.push_frame(frame));
        })
    }
}

/// Installs the panic hook. Outside the user's functions, any panic ends the worker.
pub fn install() {
    panic::set_hook(Box::new(|info| {
        let text = info.payload_as_str().unwrap_or("(not a string)");
        let mut panic = Panic {
            message: match info.location() {
                Some(place) => format!("{text}\nat {place}"),
                None => text.to_owned(),
            },
            frames: Vec::new(),
        };
        unwind::walk(&mut |address| {
            panic.frames.push(address);
            panic.frames.len() < 256
        });
        if cfg!(panic = "abort") || !IN_USER_CODE.load(Relaxed) {
            panic.record_and_exit();
        }
        // Print the message too. It is the only evidence if the panic turns into an abort, or if it
        // happened on another thread than the one that reports the failure.
        let _ = writeln!(io::stderr(), "panic in a worker: {}", panic.message);
        LAST.set(panic);
    }));
}

/// Runs the user's code. A panic ends the worker only if that code doesn't catch it.
pub fn run_user_code<T>(function: impl FnOnce() -> T) -> T {
    IN_USER_CODE.store(true, Relaxed);
    let outcome = panic::catch_unwind(AssertUnwindSafe(function));
    IN_USER_CODE.store(false, Relaxed);
    outcome.unwrap_or_else(|_| LAST.take().record_and_exit())
}
