//! A virtual Arc card, on which Intel's unmodified driver executes with no GPU.
//!
//! `cargo xtask with-card` preloads this library into a command's processes, and each process gets
//! a card of its own. `docs/virtual-card.md` describes its use and its limits.
//!
//! | module | stands in for |
//! |---|---|
//! | [`hooks`] | the system calls that reach the device |
//! | [`drm`] | Linux's `xe` and `i915` drivers |
//! | [`memory`] | buffer objects and the GPU's page tables |
//! | [`gpu`] | the hardware queues, which execute command buffers |
//! | [`kernels`] | the execution units: it finds the SPIR-V behind the machine code |
//! | [`engine`] | the CPU device's interpreter, which runs that SPIR-V |

// Intel's driver exists only for this architecture.
#![cfg(target_arch = "x86_64")]

#[macro_use]
mod report;

#[path = "../../../ze-cpu/src/checks.rs"]
mod checks;
mod clock;
mod counts;
mod drm;
#[path = "../../../ze-cpu/src/engine/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the CPU device uses more of it")]
mod engine;
mod engine_config;
mod gpu;
#[allow(unsafe_code)]
mod hooks;
mod kernel_log;
mod kernels;
mod memory;
mod model;
mod settings;
