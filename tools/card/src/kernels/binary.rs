//! What the card needs to know of a native binary, in either of Intel's two formats.

use std::ops::Range;

use super::{Input, patch_tokens, zebin};
use crate::memory::AddressSpace;

#[derive(Debug)]
pub struct Binary {
    pub kernels: Vec<NativeKernel>,
    pub spirv: Option<Vec<u8>>,
}

impl Binary {
    /// Gives `None` for the binary of some other driver.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        zebin::parse(bytes).or_else(|| patch_tokens::parse_container(bytes))
    }

    /// The SPIR-V that the compiler left in the binary, if it did.
    pub fn embedded_inputs(&self) -> Vec<Input> {
        self.spirv.iter().map(|it| Input::plain(it)).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct NativeKernel {
    pub name: String,
    pub code: Vec<u8>,
    /// The bytes of `code` that the driver changes when it loads the module.
    pub relocations: Vec<Range<usize>>,
    /// A launch starts this far into the code if the hardware supplies the local ids.
    pub second_entry: u64,
    pub layout: Layout,
    pub variables: Vec<Variable>,
}

impl NativeKernel {
    /// Where the code starts, if `entry` is one of its two entry points.
    pub fn start_for(&self, space: &AddressSpace, entry: u64) -> Option<u64> {
        let starts = [entry.wrapping_sub(self.second_entry), entry];
        starts.into_iter().find(|&start| self.is_at(space, start))
    }

    pub fn is_at(&self, space: &AddressSpace, start: u64) -> bool {
        let mut loaded = vec![0; self.code.len()];
        if space.read(start, &mut loaded).is_err() {
            return false;
        }
        for range in &self.relocations {
            loaded[range.clone()].copy_from_slice(&self.code[range.clone()]);
        }
        loaded == self.code
    }
}

/// Where things are in a launch's payload. The compiler leaves out what a kernel doesn't use.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub fields: Vec<Field>,
    pub global_offset: [Option<usize>; 3],
    pub group_size: [Option<usize>; 3],
    /// The address of a buffer for `printf`, if the card knows the format of its records.
    pub printf_buffer: Option<usize>,
}

/// An argument, or a part of one.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub argument: usize,
    pub offset: usize,
    pub kind: FieldKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// A 64-bit address.
    Pointer,
    /// A 32-bit offset into the group's local memory.
    Local,
    /// The `size` bytes of a value from `position` on.
    Value { position: usize, size: usize },
}

/// A program-scope variable that a kernel may use.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub address: VariableAddress,
}

/// Where a launch reveals the address that the driver gave a variable.
#[derive(Clone, Copy, Debug)]
pub enum VariableAddress {
    /// Its two halves are at these offsets in the code.
    InCode { low: usize, high: usize },
    /// It is `offset` bytes past the address that is at `base` in the payload.
    InPayload { base: usize, offset: u64 },
}
