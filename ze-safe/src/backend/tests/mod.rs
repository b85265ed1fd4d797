//! Tests at the seam, of what the public API can't see: which calls the driver gets, and how the
//! backend does on a driver that lacks some.
//!
//! They run on the CPU device, or on the system's driver if `ZE_TEST_DRIVER` names one.

#![allow(unsafe_code, reason = "the seam is unsafe to call")]

mod contexts;
mod kernels;
mod memory;
mod order;
mod rig;
mod stall;
