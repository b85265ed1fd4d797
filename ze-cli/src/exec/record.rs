//! What the shim records about a process, for `ze` to read. Both are built from this file.
//!
//! Each process that loads a driver makes a folder, which holds a [`Status`] that both sides map,
//! and files for the facts that have no fixed size. The folder lasts only as long as one run of one
//! `ze`, so its layout has no version.

#![allow(dead_code, reason = "the shim only writes, and `ze` only reads")]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{CrashRecord, Function};

/// The folder, beside the shim, in which each process makes its own.
pub const PROCESSES: &str = "processes";
/// The signal with which `ze` asks a thread that is stuck for its backtrace. It is SIGSYS, which
/// Intel's compiler doesn't catch.
pub const BACKTRACE_SIGNAL: i32 = libc::SIGSYS;

/// The files in a process's folder. Except for the first, each is a list of [fields](encode).
pub mod file {
    /// The [`Status`](super::Status). It is locked for as long as the process has it mapped.
    pub const STATUS: &str = "status";
    /// The program's name, then the file name of the driver.
    pub const PROGRAM: &str = "program";
    /// The names of kernels. The first has the id 1.
    pub const KERNELS: &str = "kernels";
    /// The driver's description of the error that first reported a lost device.
    pub const LOST: &str = "lost";
    /// The name of the last kernel that was not found, then the names that a native module has.
    pub const MISSING: &str = "missing";
    /// The prefix, before a handle, of a device's core, module and PCI properties as C structures.
    /// A field is empty if the driver didn't give it.
    pub const DEVICE: &str = "device-";
    /// The prefix, before a module's id, of the inputs of its build: the device's handle and the
    /// flags, then for each SPIR-V module its code and its constants. A constant is an id of 4
    /// bytes and a value of 8, of which the bytes beyond the constant's size mean nothing.
    pub const MODULE: &str = "module-";
    /// The prefix, before a module's id, of the log of a build that failed.
    pub const LOG: &str = "log-";
}

/// Joins fields, each after its length.
pub fn encode(fields: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for field in fields {
        bytes.extend(field.len().to_ne_bytes());
        bytes.extend(*field);
    }
    bytes
}

/// Splits what [`encode`] has joined. A last field that was cut short is left out.
pub fn decode(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, rest) = bytes.split_first_chunk()?;
        let field;
        (field, bytes) = rest.split_at_checked(usize::from_ne_bytes(*len))?;
        Some(field)
    })
}

/// The state of a process. It holds only atomic integers, so any bit pattern is valid.
#[derive(Debug)]
#[repr(C)]
pub struct Status {
    pub process: AtomicU32,
    /// Set when the process calls `exit` with the status 0.
    pub succeeded: AtomicU32,
    /// Set by `ze` before it sends [`BACKTRACE_SIGNAL`].
    pub wants_backtrace: AtomicU32,
    /// The driver's version, once it has listed a device.
    pub driver_version: AtomicU32,
    /// The handle of the device for which something was last created.
    pub device: AtomicU64,
    pub first_error: FailedCall,
    /// The first call that failed after the last command that was started, or that command itself.
    pub last_error: FailedCall,
    /// The first call that reported a lost device.
    pub lost: FailedCall,
    /// How many [commands](Kind::Command) have been started.
    pub command_count: AtomicU64,
    /// The last commands, in a ring: the [number](number_of) of the function, and above it the id
    /// of a kernel or 0.
    pub commands: [AtomicU64; 64],
    pub threads: [Thread; 512],
    pub crash: CrashRecord,
}

/// What one thread is doing. Only that thread writes it.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Thread {
    /// The thread's id, or 0 if this entry is free.
    pub id: AtomicU32,
    /// The [number](number_of) of the driver function that is running, or 0.
    pub function: AtomicU32,
    /// The number of the function that last found its work not ready, or 0 after any progress.
    pub polling: AtomicU32,
    /// The id of the module that the call is about, or 0.
    pub module: AtomicU32,
    /// How many calls have returned with no progress: queries, and those that didn't succeed.
    pub polls: AtomicU64,
    /// How many calls have succeeded, other than [queries](Kind::Query).
    pub progress: AtomicU64,
}

/// A call that returned an error.
#[derive(Debug)]
#[repr(C)]
pub struct FailedCall {
    /// The function's [number](number_of), with the `ze_result_t` above it, or 0.
    call: AtomicU64,
    /// The id of the module that the call was about, or 0.
    pub module: AtomicU32,
    /// [`Status::command_count`] at the time.
    pub command_count: AtomicU64,
}

impl FailedCall {
    pub fn set(&self, function: Function, code: u32, module: u32, command_count: u64) {
        self.module.store(module, Relaxed);
        self.command_count.store(command_count, Relaxed);
        self.call.store(pack(function, code), Release);
    }

    /// The function and its `ze_result_t`, if there was such a call.
    pub fn get(&self) -> Option<(Function, u32)> {
        unpack(self.call.load(Acquire))
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.call.load(Relaxed) != 0
    }
}

/// The number that stands for a function. It is never 0.
pub const fn number_of(function: Function) -> u32 {
    function as u32 + 1
}

pub fn function_of(number: u32) -> Option<Function> {
    Function::ALL.get(number.checked_sub(1)? as usize).copied()
}

pub const fn pack(function: Function, value: u32) -> u64 {
    (value as u64) << 32 | number_of(function) as u64
}

pub fn unpack(word: u64) -> Option<(Function, u32)> {
    Some((function_of(word as u32)?, (word >> 32) as u32))
}

/// The part that a function plays in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It gives the device work, or builds or allocates for it. A program that starts a command
    /// after an error has handled that error.
    Command,
    /// It waits for the device, or asks whether the device has finished.
    Wait,
    /// It only asks for information. Programs expect some of these to fail, and their success is no
    /// sign of progress.
    Query,
    Other,
}

impl Kind {
    /// The kind of the function with this C name.
    pub const fn of(name: &str) -> Self {
        const COMMANDS: &[&str] = &[
            "Append",
            "Execute",
            "zeModuleCreate",
            "zeKernelCreate",
            "zeMemAlloc",
        ];
        if !is_core(name) {
            Self::Query
        } else if contains_any(name, COMMANDS) {
            Self::Command
        } else if contains_any(name, &["Synchronize", "QueryStatus"]) {
            Self::Wait
        } else if contains_any(
            name,
            &["Get", "Query", "Suggest", "CanAccess", "zeCommandListIs"],
        ) {
            Self::Query
        } else {
            Self::Other
        }
    }
}

/// Whether a function is in the core API, and not in Sysman or the tools.
pub const fn is_core(name: &str) -> bool {
    name.as_bytes()[2].is_ascii_uppercase()
}

pub const fn contains_any(name: &str, parts: &[&str]) -> bool {
    const fn contains(text: &[u8], part: &[u8]) -> bool {
        let mut matched = 0;
        while matched < part.len() && matched < text.len() && text[matched] == part[matched] {
            matched += 1;
        }
        match text {
            _ if matched == part.len() => true,
            [_, rest @ ..] => contains(rest, part),
            [] => false,
        }
    }
    match parts {
        [first, rest @ ..] => {
            contains(name.as_bytes(), first.as_bytes()) || contains_any(name, rest)
        }
        [] => false,
    }
}
