//! The application's side of a worker.
//!
//! Each worker has a [`Link`], through which any thread talks to it, and one thread, which starts
//! it, watches it, explains its end and reaps it. Only that thread ever waits for the process, so a
//! worker that can't be killed holds up nobody else.

mod backtrace;
mod exit;
mod expected;
mod launcher;
mod link;
mod monitor;
mod outbox;
mod postmortem;
mod restarts;
mod watchdog;
mod workarounds;

pub use expected::Expected;
pub use launcher::{Launcher, Role, panic_error, start_error};
pub use link::{KillReason, Link, WorkerHandle, forked_error};
pub use restarts::RestartLimiter;
