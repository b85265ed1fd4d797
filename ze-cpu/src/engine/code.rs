//! A compiled kernel: blocks of instructions over scalar registers.
//!
//! A register holds one `u64` for each work item of a batch. An integer is zero-extended, and a float
//! is its bits. A pointer takes two registers: its address, and a *tag* that names the [`Object`] it
//! was derived from. Arithmetic changes only the address, so a pointer that runs off its buffer is
//! caught even when it lands in another.

use std::fmt;
use std::sync::Arc;

use super::memory::Region;
use super::scalar::{Operation, Scalar};

/// The number of a register.
pub type Register = u32;
/// The position of a block in [`Code::blocks`].
pub type BlockId = u32;

/// The tag of a pointer whose object is not known. Any other is one more than the object's index.
pub const UNTAGGED: u64 = 0;

#[derive(Debug)]
pub struct Code {
    /// Ordered so that running the earliest waiting block first brings diverged work items together.
    pub blocks: Vec<Block>,
    pub registers: usize,
    /// The registers that are filled from outside, and never written.
    pub inputs: Vec<(Register, Input)>,
    pub objects: Vec<Object>,
    pub private_size: usize,
    pub local_size: usize,
    pub has_barriers: bool,
    /// The number of instructions, or `None` if a loop can repeat them.
    pub cost: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Constant(u64),
    Argument { index: usize, field: Field },
    GroupSize(usize),
    GroupCount(usize),
    GlobalOffset(usize),
    GroupId(usize),
    LocalId(usize),
    GlobalId(usize),
    LocalIndex,
}

/// A scalar's place within a value in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub offset: usize,
    pub size: usize,
}

/// A variable or buffer, whose bounds an access must respect.
#[derive(Debug)]
pub struct Object {
    /// How a report names it.
    pub label: String,
    pub home: Home,
    pub constant: bool,
}

#[derive(Debug)]
pub enum Home {
    Private { offset: usize, size: usize },
    Local { offset: usize, size: usize },
    Program(Arc<Region>),
    Argument(usize),
}

#[derive(Debug)]
pub struct Block {
    pub instructions: Vec<Instruction>,
    pub exit: Exit,
    /// Where the exit is.
    pub line: Option<Line>,
}

#[derive(Debug)]
pub enum Exit {
    Jump(BlockId),
    /// Each work item goes to the first case that its selector equals, or else to the default.
    Switch {
        selector: Register,
        cases: Box<[(u64, BlockId)]>,
        default: BlockId,
    },
    /// Waits for the whole group, runs the block's [`Action::Group`] instructions, then goes on.
    Barrier(BlockId),
    Return,
    Unreachable,
}

impl Exit {
    pub fn targets_mut(&mut self) -> impl Iterator<Item = &mut BlockId> {
        let (cases, last): (&mut [_], _) = match self {
            Self::Jump(next) | Self::Barrier(next) => (&mut [], Some(next)),
            Self::Switch { cases, default, .. } => (cases, Some(default)),
            Self::Return | Self::Unreachable => (&mut [], None),
        };
        cases.iter_mut().map(|(_, target)| target).chain(last)
    }
}

/// No register is both an input and an output of one instruction.
#[derive(Debug)]
pub struct Instruction {
    pub action: Action,
    pub inputs: Box<[Register]>,
    pub outputs: Box<[Register]>,
    pub line: Option<Line>,
}

/// What an instruction does. Each variant lists its inputs, then its outputs.
#[derive(Debug)]
pub enum Action {
    /// Three operands → result.
    Compute(Operation),
    /// Address → tag. For pointers that come from memory or from integers.
    Trace,
    /// Pointer → a scalar for each field.
    Load(Shape),
    /// Pointer, a scalar for each field.
    Store(Shape),
    /// Pointer, two operands → old value. The new value is `update(old, first, second)`.
    Atomic { size: usize, update: Operation },
    /// Target, source, bytes in an element, elements, the target's step, the source's step.
    Copy,
    /// Orders this thread's memory accesses.
    Fence,
    /// Faults unless each sub-group is wholly active or wholly inactive.
    Converge,
    /// Value, index → result, among the active work items of each sub-group.
    SubGroup(Collective),
    /// As `SubGroup`, for the work-group. These come last in a block that ends in a barrier.
    Group(Collective),
    /// Format pointer, the registers of each argument → status.
    Printf(Box<[Printed]>),
}

/// The memory that a load or store touches.
#[derive(Debug)]
pub struct Shape {
    pub fields: Box<[Field]>,
    pub size: u64,
    /// A power of two.
    pub align: u64,
}

#[derive(Clone, Debug)]
pub enum Collective {
    /// Each work item takes the value of the one at its index.
    Shuffle,
    Fold {
        combine: Operation,
        identity: u64,
        span: Span,
    },
}

/// Whose values a fold combines for a work item.
#[derive(Clone, Copy, Debug)]
pub enum Span {
    All,
    Inclusive,
    Exclusive,
}

/// The type of an argument of `printf`.
#[derive(Clone, Copy, Debug)]
pub enum Printed {
    Numbers { scalar: Scalar, count: usize },
    Pointer,
}

/// A place in the kernel's source.
#[derive(Clone, Debug)]
pub struct Line {
    pub file: Arc<str>,
    pub number: u32,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.trim_start_matches("./"), self.number)
    }
}
