//! The shim of `ze exec`: a Level Zero driver that passes each call to a real one, and records what
//! happens. It prints nothing and decides nothing; `ze` reads its [records](record).
//!
//! `build.rs` compiles it with `--cfg standalone`. It is also listed as an example, only so that
//! rustfmt and Clippy see it, and so that it is checked against the real `libc` crate.

#![allow(unsafe_code, reason = "it is a driver, and handles signals")]
#![allow(nonstandard_style, reason = "functions have their C names")]
#![allow(
    clippy::enum_variant_names,
    clippy::too_many_arguments,
    reason = "as in C"
)]

#[cfg(standalone)]
extern crate self as libc;
#[cfg(standalone)]
include!("libc.rs");

#[macro_use]
#[path = "shared/ze_sys_macros.rs"]
#[allow(unused_macros, reason = "`functions!` is replaced")]
mod macros;
#[macro_use]
mod forward;

mod call;
mod crash;
mod hooks;
mod memory;
mod process;
#[path = "../src/exec/record.rs"]
mod record;

#[path = "shared/ze_sys/mod.rs"]
#[allow(dead_code, unused_imports, reason = "few of the types are needed")]
mod bindings;
#[path = "shared"]
#[allow(dead_code, reason = "some of it is for a worker, or for `ze`")]
mod shared {
    pub mod crash_record;
    pub mod fault;
    pub mod maps;
    pub mod unwind;
}

use bindings::*;
use shared::crash_record::CrashRecord;

include!(concat!(env!("OUT_DIR"), "/tables.rs"));
