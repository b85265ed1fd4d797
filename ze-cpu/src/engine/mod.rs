//! Runs SPIR-V kernels on the CPU, and checks what they do.
//!
//! A module goes through three stages:
//!
//! 1. [`parse`] indexes its words: types, constants, functions and blocks.
//! 2. [`compile`] turns each kernel into flat [`code`]. It inlines calls and splits composites, so
//!    that every instruction works on scalars in numbered registers.
//! 3. [`run`] executes one instruction for a batch of 64 work items at a time, as a GPU does. That
//!    spreads the cost of interpreting over the batch, and makes sub-group operations plain loops.
//!
//! The engine trusts nothing in a module. The arithmetic in [`scalar`] is defined for every bit
//! pattern, and every access to [`memory`] is checked. A module with type errors can therefore
//! compute nonsense, but can't harm the process.
//!
//! The optional [`Checks`] are compiled into a kernel, so they cost nothing while they are off.
//!
//! The virtual card in `tools/card` compiles this folder too. So the engine uses nothing of its
//! crate except `checks`, which the card compiles as well, and `engine_config`, which each of the
//! two crates defines.

mod code;
mod compile;
mod error;
mod fault;
mod kernel;
mod limits;
mod memory;
mod parse;
mod program;
mod run;
mod scalar;
#[cfg(test)]
mod tests;

pub use crate::checks::Checks;
pub use error::BuildError;
pub use fault::Fault;
pub use kernel::{Argument, IndirectAccess, Kernel, Launch, ParameterKind, Printer};
pub use limits::{
    MAX_ARGUMENTS_SIZE, MAX_GROUP_SIZE, MAX_LOCAL_MEMORY, MAX_PRINTF_SIZE, SUB_GROUP_SIZES,
    group_items,
};
use memory::Lookup;
pub use memory::{MemoryKind, MemoryMap, Region, Written};
pub use program::{EntryPoint, Program, Source, constant_size};
pub use run::thread_count;
