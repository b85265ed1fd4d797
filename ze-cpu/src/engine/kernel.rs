//! A compiled kernel, and the arguments and sizes that it is launched with.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::code::Code;
use super::memory::{MemoryKind, MemoryMap, Variable};

/// A compiled entry point. It owns all that it needs, so it may outlive its program.
#[derive(Debug)]
pub struct Kernel {
    pub(super) name: String,
    pub(super) parameters: Vec<ParameterKind>,
    pub(super) required_group_size: Option<[u32; 3]>,
    pub(super) required_sub_group_size: Option<u32>,
    pub(super) sub_group_size: u32,
    pub(super) code: Code,
    /// The program-scope variables. A pointer that the kernel loads from memory may point into one.
    pub(super) variables: Arc<[Variable]>,
}

/// The kind of [`Argument`] that a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    /// A pointer to global or constant memory.
    Pointer,
    /// A pointer to local memory, which the launch allocates.
    Local,
    /// A scalar, vector or struct of `size` bytes.
    Value { size: usize },
}

/// What a launch passes for a parameter.
#[derive(Clone, Debug)]
pub enum Argument {
    /// An address, or zero for null. If `length` is set, the kernel may access only that many bytes
    /// from the address on. Otherwise it may access the whole allocation.
    Pointer { address: u64, length: Option<usize> },
    /// A number of bytes of local memory.
    Local(usize),
    /// The bytes of a value.
    Value(Box<[u8]>),
}

/// The kinds of allocation that a kernel may reach without being given them as arguments.
#[derive(Clone, Copy, Debug, Default)]
pub struct IndirectAccess {
    pub host: bool,
    pub device: bool,
    pub shared: bool,
}

impl IndirectAccess {
    pub(super) fn allows(self, kind: MemoryKind) -> bool {
        match kind {
            MemoryKind::Host => self.host,
            MemoryKind::Device => self.device,
            MemoryKind::Shared => self.shared,
        }
    }
}

/// Where a kernel's `printf` writes.
pub trait Printer: fmt::Debug + Sync {
    /// Writes the text of one call, and returns whether that succeeded.
    fn print(&self, text: &[u8]) -> bool;
}

/// One execution of a kernel.
#[derive(Debug)]
pub struct Launch<'a> {
    pub arguments: &'a [Argument],
    pub group_size: [u32; 3],
    pub group_count: [u32; 3],
    pub global_offset: [u32; 3],
    pub memory: &'a MemoryMap,
    pub indirect_access: IndirectAccess,
    /// Setting this flag stops the kernel at its next loop iteration or work-group.
    pub cancel: &'a AtomicBool,
    /// Shuffles the order of the groups, and of the batches within each.
    pub seed: Option<u64>,
    pub printer: &'a dyn Printer,
}

impl Kernel {
    /// The entry point's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its parameters, in order.
    pub fn parameters(&self) -> &[ParameterKind] {
        &self.parameters
    }

    /// The group size that it was declared with.
    pub fn required_group_size(&self) -> Option<[u32; 3]> {
        self.required_group_size
    }

    /// The sub-group size that it was declared with.
    pub fn required_sub_group_size(&self) -> Option<u32> {
        self.required_sub_group_size
    }

    /// The sub-group size that it runs with.
    pub fn sub_group_size(&self) -> u32 {
        self.sub_group_size
    }

    /// Bytes of local memory that its variables take.
    pub fn local_memory_size(&self) -> u32 {
        self.code.local_size as u32
    }

    /// The bytes of local memory that count towards the limit in a launch with these arguments. The
    /// padding between the arguments is left out, because the application can't know about it.
    pub fn local_memory_with(&self, arguments: &[Argument]) -> usize {
        let add = |total: usize, argument: &Argument| match argument {
            Argument::Local(size) => total.saturating_add(*size),
            _ => total,
        };
        arguments.iter().fold(self.code.local_size, add)
    }

    /// Bytes of private memory that each work item takes.
    pub fn private_memory_size(&self) -> u32 {
        self.code.private_size as u32
    }
}
