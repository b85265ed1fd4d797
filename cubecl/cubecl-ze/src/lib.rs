//! A [CubeCL](https://github.com/tracel-ai/cubecl) runtime for Intel GPUs, over Level Zero.
//!
//! Kernels are written in Rust, and need no SDK from Intel. The driver runs in a supervised worker,
//! so its crashes come back as errors, and [`recover`] restarts it.
//!
//! ```no_run
#![doc = include_str!("../examples/saxpy.rs")]
//! ```
//!
//! `ZE_SAFE_DRIVER=cpu` runs kernels on the built-in CPU device, which checks every access.
//!
//! # Surviving a crash
//!
//! A launch returns nothing, so its failure shows at the next read of one of its outputs.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = cubecl_ze::client()?;
//! let weights = client.create_from_slice(&[1, 2, 3, 4]);
//! cubecl_ze::checkpoint(&client, [&weights])?;
//!
//! if let Err(error) = client.read_one(weights.clone())
//!     && error.is_device_poisoned()
//! {
//!     eprintln!("{error}"); // what crashed, in which kernel, and any known fix
//!     cubecl_ze::recover()?;
//! }
//! assert_eq!(*client.read_one(weights)?, [1, 2, 3, 4]);
//! # Ok(())
//! # }
//! ```
//!
//! # Bounds
//!
//! CubeCL 0.11 emits no bounds checks, even for a checked launch. A kernel that overruns a tensor
//! can't reach the application's memory, but on a GPU it may silently change another tensor.

#![deny(unsafe_code)]

mod clients;
mod device;
mod driver;
mod properties;
mod rewrite;
mod server;

pub use self::clients::{ZeRuntime, checkpoint, client, client_on, recover};
pub use self::device::ZeDevice;
pub use self::driver::{InitError, init, init_in_process, runtime};
pub use self::server::ZeServer;
