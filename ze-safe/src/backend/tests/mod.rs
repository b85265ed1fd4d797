//! Tests that drive the backend through the protocol. They check what the public API can't observe:
//! which calls the driver receives, and how the backend copes with a driver that lacks some
//! functions.
//!
//! They run on the CPU device, or on the system's driver if `ZE_TEST_DRIVER` names one.

#![allow(unsafe_code, reason = "the methods of `Backend` are unsafe to call")]

mod contexts;
mod fixture;
mod host_event;
mod kernels;
mod memory;
mod order;
