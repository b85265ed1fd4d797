//! The application's side of a worker.
//!
//! Each worker has a [`Link`], through which any thread can send it messages. It also has one
//! supervisor thread (in `main_loop`), which starts the process, watches it, reports its failure and
//! reaps it. Only that thread waits for the process to exit, so a worker that can't be killed
//! blocks no other thread.

pub mod backtrace;
mod exit;
mod link;
mod main_loop;
mod outbox;
pub mod postmortem;
mod restarts;
mod spawner;
pub mod watchdog;
pub mod workarounds;

pub use link::{KillReason, Link, WorkerHandle, forked_error};
pub use restarts::RestartLimiter;
pub use spawner::{Role, WorkerSpawner, panic_error, start_error};
