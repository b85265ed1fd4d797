//! Runs Intel's GPU driver in a supervised worker process, so that its crashes and hangs become
//! errors that name their cause.
//!
//! [`spawn`] returns the same [`Runtime`] type as `Runtime::load` does, and needs no set-up. The
//! worker is a new process of your own executable, which starts to serve the application before its
//! `main` can run.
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
//! | run any other native code under the same supervision | [`call()`], or a [`Worker`] for many calls |
//! | run from a shared library, such as a Python extension | [`Builder::worker_program`] |
//!
//! This protects against a driver or kernel that crashes, hangs or corrupts itself. It is not a
//! security sandbox, and it can't survive a fault in the operating system's own GPU driver.
//!
//! Events go to [`tracing`](https://docs.rs/tracing), under the target `ze_isolate`.
//!
//! The default features turn on the default features of `ze-safe`. The `cpu` feature turns on only
//! the built-in CPU device.

// The modules, in the order in which a launch passes through them:
//
// `remote` implements `ze-safe`'s `Backend` trait by turning each call into a message.
// `supervisor` starts a worker, sends it the messages, and reports its crash or hang.
// `channel` defines the messages and the shared memory that carries them.
// `worker` runs in the worker, and passes the messages to `ze-safe`'s local backend.
//
// `os` holds the system calls and signal handlers that these modules use.

#[doc(hidden)]
pub mod __private;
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
/// ```
/// # // SAFETY: no other thread of this test uses the environment.
/// # unsafe { std::env::set_var("ZE_SAFE_DRIVER", "cpu") };
/// // With no GPU, set `ZE_SAFE_DRIVER=cpu` to run this on the CPU device.
/// let runtime = ze_isolate::spawn()?;
/// assert_ne!(runtime.worker_id(), Some(std::process::id()));
///
/// let stream = runtime.default_device()?.context()?.stream()?;
/// let buffer = stream.upload(&[1, 2, 3])?;
/// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
/// # Ok::<(), ze_safe::Error>(())
/// ```
///
/// # Errors
/// The same as those of [`Builder::spawn`].
pub fn spawn() -> Result<Runtime> {
    Builder::new().spawn()
}
