//! A compiled kernel: blocks of instructions over scalar registers.
//!
//! A register holds one `u64` for each work item of a batch. An integer is zero-extended, and a
//! float is stored as its bits. A pointer takes two registers: its address, and a *tag* that
//! identifies the [`Object`] that it was derived from. Pointer arithmetic changes only the address,
//! so an access beyond a buffer is caught even if it lands in another buffer.

use std::fmt;
use std::sync::Arc;

use super::Checks;
use super::memory::Region;
use super::scalar::{Int, Operation, Scalar};

/// The number of a register.
pub type Register = u32;
/// The position of a block in [`Code::blocks`].
pub type BlockId = u32;

/// The tag of a pointer whose object is not known. Every other tag is an index into
/// [`Code::objects`], plus one.
pub const UNTAGGED: u64 = 0;

#[derive(Debug)]
pub struct Code {
    /// The blocks are ordered so that diverged work items reconverge if a batch always runs the
    /// earliest block that any of them waits at.
    pub blocks: Vec<Block>,
    pub registers: usize,
    /// The registers that hold constants, arguments and ids. They are set before the kernel starts,
    /// and no instruction writes them.
    pub inputs: Vec<(Register, Input)>,
    pub objects: Vec<Object>,
    pub private_size: usize,
    pub local_size: usize,
    pub has_barriers: bool,
    /// The number of instructions, or `None` if a loop can repeat them.
    pub cost: Option<u64>,
    /// The optional checks that the code was compiled for. The fields below are only for them.
    pub checks: Checks,
    /// The source line of each [site](Instruction::site).
    pub sites: Vec<Option<Line>>,
    /// The tags of the objects that the code may write to, or `None` if that could be any.
    pub written: Option<Vec<u64>>,
}

/// A value that is put into a register before the kernel starts. An index names a dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Constant(u64),
    /// [`POISON`](super::memory::POISON) in these bits, which count as uninitialised. The tag is
    /// that of the variable that the value stands for, if there is one.
    Uninitialised {
        bits: u64,
        tag: u64,
    },
    Argument {
        index: usize,
        field: Field,
    },
    GroupSize(usize),
    GroupCount(usize),
    GlobalOffset(usize),
    GroupId(usize),
    LocalId(usize),
    GlobalId(usize),
    LocalIndex,
}

/// The position and size of a scalar within a value in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub offset: usize,
    pub size: usize,
}

/// A variable or buffer, whose bounds an access must respect.
#[derive(Debug)]
pub struct Object {
    /// The object's name in error reports.
    pub label: String,
    pub storage: Storage,
    pub constant: bool,
    /// For a private or local object, the bits that start out uninitialised. The pattern repeats
    /// over the whole object. It is only set if such bits are checked.
    pub uninitialised: Box<[u8]>,
}

/// Where an object is stored. Offsets count from the start of private or local memory.
#[derive(Debug)]
pub enum Storage {
    Private { offset: usize, size: usize },
    Local { offset: usize, size: usize },
    Program(Arc<Region>),
    Argument(usize),
}

#[derive(Debug)]
pub struct Block {
    pub instructions: Vec<Instruction>,
    pub terminator: Terminator,
    /// The source line of the terminator.
    pub line: Option<Line>,
}

/// How a block ends.
#[derive(Debug)]
pub enum Terminator {
    Jump(BlockId),
    /// Each work item jumps to the first case that equals its selector, or to the default if none
    /// does.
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

impl Terminator {
    pub fn targets_mut(&mut self) -> impl Iterator<Item = &mut BlockId> {
        let (cases, last): (&mut [_], _) = match self {
            Self::Jump(next) | Self::Barrier(next) => (&mut [], Some(next)),
            Self::Switch { cases, default, .. } => (cases, Some(default)),
            Self::Return | Self::Unreachable => (&mut [], None),
        };
        cases.iter_mut().map(|(_, target)| target).chain(last)
    }
}

/// An instruction. Its output registers are always different from its input registers.
#[derive(Debug)]
pub struct Instruction {
    pub action: Action,
    pub inputs: Box<[Register]>,
    pub outputs: Box<[Register]>,
    pub line: Option<Line>,
    /// A small number that stands for `line` in the records of the optional checks.
    pub site: u32,
    /// The width of the first output, if uninitialised bits are checked and the width is known.
    /// Otherwise 64 bits.
    pub width: Int,
}

/// What an instruction does. The description of each variant has the form "inputs → outputs".
#[derive(Debug)]
pub enum Action {
    /// Three operands → result.
    Compute(Operation),
    /// Address → tag. Finds the object of a pointer that was loaded or converted from an integer.
    FindTag,
    /// Pointer → a scalar for each field.
    Load(Layout),
    /// Pointer, a scalar for each field → nothing.
    Store(Layout),
    /// Pointer, two operands → old value. The new value is `update(old, first, second)`.
    Atomic {
        size: usize,
        update: Operation,
        kind: AtomicKind,
    },
    /// Target pointer, source pointer, element size in bytes, element count, target stride, source
    /// stride → nothing.
    Copy,
    /// Orders this thread's memory accesses.
    Fence,
    /// Faults unless each sub-group is wholly active or wholly inactive.
    CheckConverged,
    /// The same, and also faults if an active sub-group has fewer work items than its size.
    CheckFull,
    /// The same for each pair of sub-groups. Sub-groups 2n and 2n + 1 are a pair.
    CheckFullPair,
    /// Value, index → result. The active work items of each sub-group take part.
    SubGroup(Collective),
    /// Like `SubGroup`, for each pair of sub-groups.
    SubGroupPair(Collective),
    /// Like `SubGroup`, for the whole work-group. These instructions come last in a block that ends
    /// in a barrier.
    Group(Collective),
    /// Format pointer, the registers of each argument → status.
    Printf(Box<[PrintfArgument]>),
    /// Pointer to the condition's text, pointer to the file's name, line, pointer to the function's
    /// name → nothing. Stops the kernel.
    FailAssertion,
    Check(Check),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicKind {
    /// The new value is the first operand.
    Exchange,
    /// The same, but only if the old value equals the second operand.
    CompareExchange,
    Arithmetic,
}

/// An instruction that only code with optional checks has.
#[derive(Clone, Copy, Debug)]
pub enum Check {
    /// Makes the private variable with this tag uninitialised.
    Declare(u64),
    /// A memory fence, or the release half of an atomic operation.
    Fence,
    SubGroupBarrier(Fences),
    /// The first half of a split barrier.
    Arrive,
    /// Like the next three, this runs when the whole group is at the barrier that ends its block.
    GroupBarrier(Fences),
    /// The second half of a work-group's split barrier.
    WaitForArrivals(Fences),
    /// The iteration count of each loop around the barrier → nothing.
    SameIteration,
    /// Pointer to events, their number → nothing.
    WaitForCopies,
    /// The inputs of [`Action::Copy`], an event → the copy's event. Every work item runs it.
    StartCopy,
}

/// The memory whose accesses a barrier orders.
#[derive(Clone, Copy, Debug)]
pub struct Fences {
    pub local: bool,
    pub global: bool,
}

/// The memory that a load or store touches.
#[derive(Debug)]
pub struct Layout {
    pub fields: Box<[Field]>,
    pub size: u64,
    /// A power of two.
    pub align: u64,
    pub is_atomic: bool,
}

/// An operation that the work items of a work-group or sub-group do together.
#[derive(Clone, Debug)]
pub enum Collective {
    /// Each work item takes the value of the one at its index.
    Shuffle,
    /// Each work item takes the value of the first active one.
    First,
    Fold {
        combine: Operation,
        identity: u64,
        range: FoldRange,
    },
}

/// Which work items' values a fold combines: all of them, or those up to each work item, with or
/// without its own.
#[derive(Clone, Copy, Debug)]
pub enum FoldRange {
    All,
    Inclusive,
    Exclusive,
    /// All of those in the same aligned run of this many work items.
    Cluster(usize),
}

/// The type of an argument of `printf`.
#[derive(Clone, Copy, Debug)]
pub enum PrintfArgument {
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
