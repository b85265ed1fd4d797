//! Wrappers for the Linux and glibc facilities that this crate uses.
//!
//! The shim of `ze exec` is built from `crash_record`, `fault`, `maps` and `unwind` too. They may
//! use only each other, the standard library, and the part of `libc` in `ze-cli/shim/libc.rs`.

#![allow(unsafe_code, reason = "system calls, signal handlers and mappings")]

pub mod child;
pub mod constructors;
pub mod cores;
pub mod crash;
pub mod crash_record;
pub mod current_process;
pub mod descriptors;
pub mod executable;
pub mod fault;
pub mod fork;
pub mod futex;
pub mod inherited;
pub mod maps;
pub mod memory;
pub mod oom;
pub mod output;
pub mod signals;
pub mod sigterm;
pub mod socket;
pub mod stacks;
pub mod unwind;
