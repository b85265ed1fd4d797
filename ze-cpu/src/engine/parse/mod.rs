//! Reads a module's structure. Instructions inside functions stay as words until they are compiled.
//!
//! This deliberately shares no code with `ze-spirv`. The device is thus an independent check of the
//! signatures and layouts that the safe API relies on.

mod binary;
mod declare;
mod function;
mod module;
mod types;

pub use binary::{Instruction, Operands, words};
pub use function::{Block, Function};
pub use module::{InstructionSet, Module};
pub use types::{Kind, Type};

/// The id of a type, value, function or block.
pub type Id = u32;
