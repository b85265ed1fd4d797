//! A Level Zero driver that runs SPIR-V on the CPU, checks every access and injects faults.
//!
//! It implements the real C API, so the same code runs on it and on a GPU. A Rust program links
//! this crate and calls [`api`]. Any other program sets `ZE_ENABLE_ALT_DRIVERS` to the path of
//! `libze_cpu.so`, which Intel's loader then loads. That needs the default feature `loadable`,
//! which exports C functions under the same names as the loader's own. Turn the feature off if you
//! only link this crate.
//!
//! ```
//! use ze_sys::*;
//!
//! let api = ze_cpu::api();
//! ze_cpu::set_faults("zeInit#2=out_of_host_memory".parse()?);
//! // SAFETY: the only pointer is a null handle, which the driver checks.
//! unsafe {
//!     assert_eq!(api.zeInit(0), ZE_RESULT_SUCCESS);
//!     assert_eq!(api.zeInit(0), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
//!     assert_eq!(api.zeContextDestroy(std::ptr::null_mut()), ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
//! }
//! assert_eq!(ze_cpu::misuses()[0].to_string(), "zeContextDestroy: the context handle is null");
//! # Ok::<(), ze_cpu::ParseFaultsError>(())
//! ```
//!
//! | to | use | or set |
//! |---|---|---|
//! | make the driver crash, hang or fail | [`set_faults`] | `ZE_CPU_FAULTS` |
//! | find misuse of the C API | [`misuses`] | `ZE_CPU_STRICT=1` |
//! | find leaks | [`live_objects`] | `ZE_CPU_STRICT=1` |
//! | find a missing wait | | `ZE_CPU_SEED` |
//! | run a program that looks only for GPUs, such as a SYCL one | | `ZE_CPU_DEVICE_TYPE=gpu` |
//! | imitate the surprising behaviours of Intel's driver | | `ZE_CPU_QUIRKS=all` |
//!
//! `docs/cpu-device.md` in the repository lists every setting and check.

// A call enters through `abi`, which turns handles into `objects`. An append becomes a command in
// `work`, whose threads copy `memory` and run kernels on the `engine`. Each of these modules uses
// only those named after it. `leaks` counts objects, and the other modules are helpers for all.
#[allow(unsafe_code)]
mod abi;
mod checks;
mod clock;
mod device;
mod engine;
mod engine_config;
mod error;
mod faults;
mod leaks;
mod lifetime;
mod memory;
mod misuse;
mod objects;
#[allow(unsafe_code)]
mod os;
mod quirks;
mod settings;
mod work;

pub use abi::{api, lookup};
pub use faults::{Faults, ParseFaultsError, clear_faults, set_faults};
pub use leaks::{LiveObjects, live_objects};
pub use misuse::{Misuse, misuses};
