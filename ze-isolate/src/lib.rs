//! Runs Intel's GPU driver in a supervised worker process, so that its crashes and hangs become
//! errors that name their cause.
//!
//! [`spawn`] returns the same [`Runtime`] as `Runtime::load` does, and needs no set-up: the worker is
//! this executable, started afresh and entered before `main`.
//!
//! ```no_run
//! use ze_safe::Error;
//!
//! let runtime = ze_isolate::spawn()?;
//! let stream = runtime.default_device()?.context()?.stream()?;
//! match stream.upload(&[1.0f32; 1024]).and_then(|x| stream.download(&x)) {
//!     Ok(values) => assert_eq!(values[0], 1.0),
//!     Err(error @ (Error::Crashed(_) | Error::Hung(_))) => {
//!         eprintln!("{error}");
//!         runtime.recover()?;
//!     }
//!     Err(error) => return Err(error),
//! }
//! # Ok::<(), Error>(())
//! ```
//!
//! | to | use |
//! |---|---|
//! | choose the driver, time-outs or the worker's environment | [`Builder`] |
//! | run any other native code under the same supervision | [`call`], or a [`Worker`] for many calls |
//! | run from a shared library, such as a Python extension | [`Builder::worker_program`] |
//!
//! This protects against a driver or kernel that crashes, hangs or corrupts itself. It is not a
//! security sandbox, and it can't survive a fault in the operating system's own GPU driver.
//!
//! Events go to [`tracing`](https://docs.rs/tracing), under the target `ze_isolate`.
//!
//! The default features turn on those of `ze-safe`, and `cpu` alone turns on its built-in device.

// application's threads → remote → supervisor::Link → channel ═► worker → ze-safe's native backend
//                                  supervisor's thread: starts, watches, reports, reaps

mod builder;
mod call;
mod channel;
mod os;
mod remote;
mod supervisor;
mod worker;

pub use builder::{Builder, Start};
pub use call::{Worker, call};
pub use worker::serve;
use ze_safe::{Result, Runtime};

/// Starts a runtime whose driver runs in a worker, with the defaults of [`Builder`].
///
/// # Errors
/// As for [`Builder::spawn`].
pub fn spawn() -> Result<Runtime> {
    Builder::new().spawn()
}
