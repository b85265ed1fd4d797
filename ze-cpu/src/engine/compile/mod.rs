//! Turns a kernel's SPIR-V into [`Code`](super::code::Code).
//!
//! A SPIR-V value becomes a list of registers, one for each scalar in it. Constructing a composite,
//! extracting from it or shuffling it only rearranges such lists, and costs nothing at run time.

mod arithmetic;
mod ballot;
mod bits;
mod block;
mod builder;
mod builtin;
mod composite;
mod conversion;
mod cooperative;
mod dot;
mod entry;
mod flow;
mod geometry;
mod global;
mod group;
mod instrument;
mod link;
mod matrix;
mod memory;
mod multiply;
mod opencl;
mod order;
mod registers;
mod subgroup;
mod supplied;
mod sync;
mod transfer;
mod value;

use std::collections::{HashMap, HashSet};

use spirv::Op;

use self::builder::Builder;
use self::link::Symbol;
use self::value::{Expression, Value};
use super::code::{Line, Object, Register};
use super::error::{Result, bail};
use super::limits::{DEFAULT_SUB_GROUP_SIZE, MAX_KERNEL_STEPS};
use super::parse::{Id, Instruction, InstructionSet, Module, Operands};

pub use builtin::check_built_ins;
pub use entry::kernel;
pub use global::initialise_variables;
pub use link::Linked;

/// Compiles one kernel. Its methods are spread over this folder, by kind of instruction.
struct Compiler<'a> {
    linked: &'a Linked<'a>,
    out: Builder,
    frame: Frame,
    /// The functions that are being inlined, outermost first.
    calls: Vec<Symbol>,
    /// The constants and variables from outside functions that have been used so far.
    globals: HashMap<Symbol, Value>,
    global_depth: usize,
    objects: Vec<Object>,
    /// The top of the stack in private memory. When a call returns, later calls reuse its
    /// variables' space.
    private_top: u64,
    private_size: u64,
    local_size: u64,
    sub_group_size: u32,
    /// Set if compiling failed at an instruction that needs sub-groups of this size.
    better_sub_group_size: Option<u32>,
    steps: u64,
}

/// The values of the ids in one inlined call.
#[derive(Default)]
struct Frame {
    /// The module that the function is in.
    source: usize,
    values: HashMap<Id, Value>,
    /// The ids that have a use other than as the address of a load or store. Such a variable has to
    /// be in memory.
    escaping: HashSet<Id>,
    /// The contents of the variables that are kept in registers.
    promoted: HashMap<Id, Value>,
}

impl Frame {
    fn new(source: usize) -> Self {
        Self {
            source,
            ..Self::default()
        }
    }
}

impl<'a> Compiler<'a> {
    fn new(linked: &'a Linked<'a>, source: usize) -> Self {
        Self {
            linked,
            out: Builder::new(linked.checks),
            frame: Frame::new(source),
            calls: Vec::new(),
            globals: HashMap::new(),
            global_depth: 0,
            objects: Vec::new(),
            private_top: 0,
            private_size: 0,
            local_size: 0,
            sub_group_size: DEFAULT_SUB_GROUP_SIZE,
            better_sub_group_size: None,
            steps: 0,
        }
    }

    fn module(&self) -> &'a Module<'a> {
        &self.linked.modules[self.frame.source]
    }

    /// Adds `steps`, and the steps of everything emitted since the last call, to the cost of
    /// compiling. Fails if that exceeds the limit for the kernel or the program.
    fn add_steps(&mut self, steps: u64) -> Result<()> {
        let steps = steps + self.out.take_steps();
        self.steps += steps;
        if self.steps > MAX_KERNEL_STEPS {
            bail!("the kernel takes more than the limit of {MAX_KERNEL_STEPS} steps to compile");
        }
        self.linked.add_steps(steps)
    }

    /// Compiles an instruction from the body of a block.
    fn instruction(&mut self, instruction: Instruction<'a>) -> Result<()> {
        let Instruction { op, operands, .. } = instruction;
        if let Some(opcode) = instruction.unknown_opcode {
            return self.joint_matrix(opcode, operands);
        }
        match op {
            Op::Nop
            | Op::LifetimeStart
            | Op::LifetimeStop
            | Op::LoopMerge
            | Op::SelectionMerge
            | Op::LoopControlINTEL
            | Op::SubgroupBlockPrefetchINTEL
            | Op::Subgroup2DBlockPrefetchINTEL
            | Op::AssumeTrueKHR => {}
            Op::ExtInst | Op::ExtInstWithForwardRefsKHR if self.is_ignored(operands) => {}
            Op::Line => {
                let file = self.module().strings.get(&operands.word(0)?).cloned();
                let number = operands.word(1)?;
                self.out.line = file.map(|file| Line { file, number });
            }
            Op::NoLine => self.out.line = None,
            Op::Variable => self.variable(operands)?,
            Op::Store => self.store_instruction(operands)?,
            Op::CopyMemory | Op::CopyMemorySized => self.copy_memory(op, operands)?,
            Op::AtomicStore | Op::AtomicFlagClear => self.atomic_store(op, operands)?,
            Op::MemoryBarrier => self.memory_barrier(),
            Op::ControlBarrier => self.barrier(operands)?,
            Op::ControlBarrierArriveINTEL => self.arrive(operands)?,
            Op::ControlBarrierWaitINTEL => self.wait_for_arrivals(operands)?,
            Op::GroupWaitEvents => self.wait_for_copies(operands)?,
            Op::SubgroupBlockWriteINTEL => self.block_write(operands)?,
            Op::CooperativeMatrixStoreKHR => self.store_matrix(operands)?,
            Op::Subgroup2DBlockLoadINTEL
            | Op::Subgroup2DBlockLoadTransformINTEL
            | Op::Subgroup2DBlockLoadTransposeINTEL
            | Op::Subgroup2DBlockStoreINTEL => self.block_2d(op, operands)?,
            _ => {
                self.module()
                    .check_supported(operands.word(0).unwrap_or(0))?;
                let Ok(ty) = operands.word(0).and_then(|id| self.module().ty(id)) else {
                    bail!("Op{op:?} is not supported, or lacks its result type");
                };
                let id = operands.word(1)?;
                let operands = operands.skip(2);
                let first_new = self.out.next_register();
                let value = self.evaluate(&Expression {
                    op,
                    ty,
                    id,
                    operands,
                })?;
                self.note_widths(&value, first_new);
                self.define(id, value)?;
            }
        }
        self.add_steps(0)
    }

    fn is_ignored(&self, extended_instruction: Operands<'_>) -> bool {
        let set = extended_instruction.0.get(2);
        let set = set.and_then(|set| self.module().sets.get(set));
        matches!(set, Some(InstructionSet::Ignored))
    }

    /// Compiles an instruction that has a result.
    fn evaluate(&mut self, e: &Expression<'a>) -> Result<Value> {
        type Family<'a> = fn(&mut Compiler<'a>, &Expression<'a>) -> Result<Option<Vec<Register>>>;
        let families: [Family<'a>; 12] = [
            Self::memory,
            Self::composite,
            Self::conversion,
            Self::atomic,
            Self::group,
            Self::sub_group,
            Self::ballot,
            Self::bits,
            Self::integer_dot,
            Self::cooperative_matrix,
            Self::sub_group_multiply,
            Self::arithmetic,
        ];
        e.ty.check_value()?;
        self.add_steps(e.ty.parts)?;
        match e.op {
            Op::FunctionCall => return self.call(e),
            Op::ExtInst => return Value::new(e.ty.clone(), self.extended(e)?),
            _ => {}
        }
        for family in families {
            if let Some(registers) = family(self, e)? {
                return Value::new(e.ty.clone(), registers);
            }
        }
        bail!("Op{:?} is not supported", e.op)
    }

    fn define(&mut self, id: Id, value: Value) -> Result<()> {
        match self.frame.values.insert(id, value) {
            Some(_) => bail!("%{id} is defined twice"),
            None => Ok(()),
        }
    }

    fn value(&mut self, id: Id) -> Result<Value> {
        let value = match self.frame.values.get(&id) {
            Some(value) => value.clone(),
            None => self.global(id)?,
        };
        self.add_steps(value.ty.parts)?;
        Ok(value)
    }

    fn operand(&mut self, operands: Operands<'_>, index: usize) -> Result<Value> {
        self.value(operands.word(index)?)
    }

    /// The values of the first `count` operands.
    fn operands(&mut self, operands: Operands<'_>, count: usize) -> Result<Vec<Value>> {
        (0..count).map(|i| self.operand(operands, i)).collect()
    }

    /// The value of an operand that has to be a compile-time constant, such as a scope.
    fn constant_value(&mut self, operands: Operands<'_>, index: usize) -> Result<u64> {
        let register = self.operand(operands, index)?.single()?;
        match self.out.constant_value(register) {
            Some(value) => Ok(value),
            None => bail!("%{} should be a constant", operands.word(index)?),
        }
    }
}
