//! Reports a panic as the worker's end.

use std::cell::RefCell;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::channel::ExitReason;
use crate::os::{crash, unwind};

/// Whether a function of the user's is running, which may catch its panics and those of its threads.
static IN_USER_CODE: AtomicBool = AtomicBool::new(false);

thread_local! {
    static LAST: RefCell<Panic> = RefCell::default();
}

#[derive(Default)]
struct Panic {
    message: String,
    frames: Vec<u64>,
}

impl Panic {
    fn record_and_exit(&self) -> ! {
        crash::record_and_exit(ExitReason::Panic, |crash_record| {
            crash_record.message.push(self.message.as_bytes());
            self.frames
                .iter()
                .all(|&frame| crash_record.push_frame(frame));
        })
    }
}

pub fn install() {
    panic::set_hook(Box::new(|info| {
        let text = info.payload_as_str().unwrap_or("a value that is no text");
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
        // If it ends in an abort, or on another thread, this is all that tells why.
        let _ = writeln!(io::stderr(), "panic in a worker: {}", panic.message);
        LAST.set(panic);
    }));
}

/// Runs the user's code, in which only a panic that comes all the way out ends the worker.
pub fn run_user_code<T>(function: impl FnOnce() -> T) -> T {
    IN_USER_CODE.store(true, Relaxed);
    let outcome = panic::catch_unwind(AssertUnwindSafe(function));
    IN_USER_CODE.store(false, Relaxed);
    outcome.unwrap_or_else(|_| LAST.take().record_and_exit())
}
