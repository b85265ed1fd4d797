//! Reads the instructions that are outside any function.

use std::collections::{HashMap, HashSet};

use spirv::{
    AddressingModel, BuiltIn, Capability, ExecutionMode, ExecutionModel, Op, StorageClass,
};

use super::Id;
use super::annotations::Annotations;
use super::binary::Instruction;
use super::layout::Types;
use crate::error::{Error, Result};
use crate::memory::MemoryGraph;
use crate::{Constant, Requirements, Type};

pub(super) struct EntryPoint {
    pub function: Id,
    pub name: String,
}

/// The execution modes of one function.
#[derive(Clone, Copy, Default)]
pub(super) struct Modes {
    pub group_size: Option<[u32; 3]>,
    pub group_size_ids: Option<[Id; 3]>,
    pub sub_group_size: Option<u32>,
}

/// A set of extended instructions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum InstructionSet {
    OpenCl,
    /// Debug information and the like, which can't affect what a kernel does.
    NonSemantic,
}

#[derive(Default)]
pub(super) struct Declarations {
    bound: Id,
    defined: HashSet<Id>,
    spec_ids: HashSet<u32>,
    pub annotations: Annotations,
    pub types: Types,
    pub entry_points: Vec<EntryPoint>,
    pub modes: HashMap<Id, Modes>,
    pub instruction_sets: HashMap<Id, InstructionSet>,
    /// Each `kernel_arg_type.NAME.TYPE,TYPE,` string, without its first part.
    pub type_name_records: Vec<String>,
    /// The types that hold a `double`, and the constants of those types.
    pub doubles: HashSet<Id>,
    /// `half` and its vectors.
    pub halves: HashSet<Id>,
    /// The local variables, and the constants that are computed from their addresses.
    pub locals: HashSet<Id>,
    pub memory: MemoryGraph,
    pub constants: Vec<Constant>,
    pub capabilities: Vec<String>,
    pub extensions: Vec<String>,
    pub requirements: Requirements,
}

impl Declarations {
    pub fn new(bound: Id) -> Self {
        Self {
            bound,
            ..Self::default()
        }
    }

    /// Records the definition of an id. A second definition is refused, because the driver might
    /// use a different one of the two than this crate does.
    pub fn define(&mut self, instruction: &Instruction, id: Id) -> Result<()> {
        if id == 0 || id >= self.bound {
            Err(instruction.error(format!("defines %{id}, outside the header's bound")))
        } else if !self.defined.insert(id) {
            Err(instruction.error(format!("defines %{id} a second time")))
        } else {
            Ok(())
        }
    }

    pub fn read(&mut self, instruction: &Instruction) -> Result<()> {
        let Some(op) = instruction.op else {
            return Ok(());
        };
        match op {
            Op::Capability => self.capability(instruction)?,
            Op::Extension => self.extensions.push(instruction.text(0)?),
            Op::ExtInstImport => self.instruction_set(instruction)?,
            Op::MemoryModel => self.memory_model(instruction)?,
            Op::EntryPoint => self.entry_point(instruction)?,
            Op::ExecutionMode | Op::ExecutionModeId => self.mode(instruction)?,
            Op::String => {
                let text = instruction.text(1)?;
                let record = text.strip_prefix("kernel_arg_type.");
                self.type_name_records.extend(record.map(str::to_owned));
            }
            Op::Name => self.annotations.read_name(instruction)?,
            Op::Decorate => self.annotations.read_decoration(instruction)?,
            Op::DecorationGroup => self.define(instruction, instruction.first::<1>()?[0])?,
            Op::GroupDecorate => self.annotations.read_group(instruction)?,
            Op::Variable | Op::UntypedVariableKHR => self.variable(instruction)?,
            Op::TypeStructContinuedINTEL => {
                self.types.read_members(instruction, instruction.operands)?;
            }
            Op::TypeForwardPointer => {
                let [id] = instruction.first()?;
                if !self.defined.contains(&id) {
                    self.types.read_type(instruction, Default::default())?;
                }
            }
            Op::ConstantCompositeContinuedINTEL | Op::SpecConstantCompositeContinuedINTEL => {}
            Op::Label | Op::FunctionParameter | Op::FunctionEnd => {
                return Err(instruction.error("is outside any function"));
            }
            _ if op.is_type() => self.ty(instruction, op)?,
            _ if op.is_constant() => self.constant(instruction, op)?,
            _ => {}
        }
        Ok(())
    }

    /// Detects a file that was cut off between two instructions. Such a file lacks its memory
    /// model, or refers to a kernel or a symbol that it never defines.
    pub fn check_complete(&self) -> Result<()> {
        if self.requirements.address_bits == 0 {
            return Err(Error::truncated("it has no memory model"));
        }
        let kernels = self.entry_points.iter().map(|e| (e.function, &e.name));
        let symbols = self.annotations.symbols.iter().map(|s| (s.id, &s.name));
        let mut referenced = kernels.chain(symbols);
        match referenced.find(|(id, _)| !self.defined.contains(id)) {
            Some((_, name)) => Err(Error::truncated(format!("{name:?} is never defined"))),
            None => Ok(()),
        }
    }

    fn capability(&mut self, instruction: &Instruction) -> Result<()> {
        let [number] = instruction.first()?;
        let capability = Capability::from_u32(number);
        match capability {
            Some(Capability::Float64) => self.requirements.fp64 = true,
            Some(Capability::Float16) => self.requirements.fp16 = true,
            Some(Capability::Int64Atomics) => self.requirements.int64_atomics = true,
            Some(Capability::ImageBasic) => self.requirements.images = true,
            _ => {}
        }
        let name = capability.map_or_else(|| number.to_string(), |known| format!("{known:?}"));
        self.capabilities.push(name);
        Ok(())
    }

    fn instruction_set(&mut self, instruction: &Instruction) -> Result<()> {
        let [id] = instruction.first()?;
        self.define(instruction, id)?;
        let set = match instruction.text(1)?.as_str() {
            "OpenCL.std" => InstructionSet::OpenCl,
            "DebugInfo" | "OpenCL.DebugInfo.100" | "SPIRV.debug" => InstructionSet::NonSemantic,
            name if name.starts_with("NonSemantic.") => InstructionSet::NonSemantic,
            _ => return Ok(()),
        };
        self.instruction_sets.insert(id, set);
        Ok(())
    }

    fn memory_model(&mut self, instruction: &Instruction) -> Result<()> {
        let [addressing, _] = instruction.first()?;
        self.types.pointer_bytes = match AddressingModel::from_u32(addressing) {
            Some(AddressingModel::Physical32) => 4,
            Some(AddressingModel::Physical64) => 8,
            Some(_) => return Err(Error::shader()),
            None => return Err(instruction.error("has an unknown addressing model")),
        };
        self.requirements.address_bits = self.types.pointer_bytes * 8;
        Ok(())
    }

    fn entry_point(&mut self, instruction: &Instruction) -> Result<()> {
        let [model, function] = instruction.first()?;
        match ExecutionModel::from_u32(model) {
            Some(ExecutionModel::Kernel) => {}
            Some(_) => return Err(Error::shader()),
            None => return Err(instruction.error("has an unknown execution model")),
        }
        let name = String::from_utf8(instruction.bytes(2)?.0)
            .map_err(|_| instruction.error("has a name that is not UTF-8"))?;
        self.entry_points.push(EntryPoint { function, name });
        Ok(())
    }

    fn mode(&mut self, instruction: &Instruction) -> Result<()> {
        let [function, mode] = instruction.first()?;
        let extent = || instruction.first().map(|[_, _, x, y, z]| [x, y, z]);
        let modes = self.modes.entry(function).or_default();
        match ExecutionMode::from_u32(mode) {
            Some(ExecutionMode::LocalSize) => modes.group_size = Some(extent()?),
            Some(ExecutionMode::LocalSizeId) => modes.group_size_ids = Some(extent()?),
            Some(ExecutionMode::SubgroupSize) => {
                let [_, _, size] = instruction.first()?;
                modes.sub_group_size = Some(size);
            }
            _ => {}
        }
        Ok(())
    }

    fn ty(&mut self, instruction: &Instruction, op: Op) -> Result<()> {
        let ([id], operands) = instruction.split()?;
        self.define(instruction, id)?;
        let decorations = self.annotations.decorations(id);
        self.types.read_type(instruction, decorations)?;

        let holds = |set: &HashSet<Id>| match (op, operands) {
            (Op::TypeVector | Op::TypeArray, [element, ..]) => set.contains(element),
            (Op::TypeStruct, members) => members.iter().any(|member| set.contains(member)),
            _ => false,
        };
        // A second operand would name another encoding, such as bfloat16.
        let is_float = |bits| op == Op::TypeFloat && operands == [bits];
        if is_float(64) || holds(&self.doubles) {
            self.doubles.insert(id);
            self.requirements.fp64 = true;
        }
        if is_float(16) || (op == Op::TypeVector && holds(&self.halves)) {
            self.halves.insert(id);
        }
        self.requirements.images |= op == Op::TypeImage;
        Ok(())
    }

    fn constant(&mut self, instruction: &Instruction, op: Op) -> Result<()> {
        let [ty, id] = instruction.first()?;
        self.define(instruction, id)?;
        if self.doubles.contains(&ty) {
            self.doubles.insert(id);
        }
        if op == Op::SpecConstantOp {
            let operands = instruction.operands.get(3..).unwrap_or_default();
            if self.note_locals(id, operands) {
                self.locals.insert(id);
            }
        }
        if matches!(op, Op::Constant | Op::ConstantNull) {
            self.types.read_constant(instruction)?;
        } else if let Some(spec_id) = self.annotations.decorations(id).spec_id
            && self.spec_ids.insert(spec_id)
        {
            self.constants.push(Constant {
                id: spec_id,
                name: self.annotations.name(id).map(str::to_owned),
                ty: self.types.data(ty),
            });
        }
        Ok(())
    }

    fn variable(&mut self, instruction: &Instruction) -> Result<()> {
        let [_, id, storage] = instruction.first()?;
        self.define(instruction, id)?;
        let decorations = self.annotations.decorations(id);
        self.requirements.mutable_globals |= storage == StorageClass::CrossWorkgroup as u32
            && !decorations.constant
            && decorations.built_in.is_none();
        let ty = self.variable_type(instruction)?;
        if storage == StorageClass::Workgroup as u32 {
            self.locals.insert(id);
            self.memory.add_local(id, ty.size().unwrap_or(0));
        }
        if let Some(built_in) = decorations.built_in.and_then(BuiltIn::from_u32) {
            self.check_width(built_in, &ty);
        }
        Ok(())
    }

    /// The type of the value that a variable holds.
    pub fn variable_type(&self, instruction: &Instruction) -> Result<Type> {
        let ([pointer, _, _], rest) = instruction.split()?;
        Ok(match (instruction.op, rest) {
            (Some(Op::UntypedVariableKHR), &[ty, ..]) => self.types.data(ty),
            _ => self.types.pointee(pointer),
        })
    }

    /// Records the local variables among the operands of `user`, and returns whether there are any.
    pub fn note_locals(&mut self, user: Id, operands: &[Id]) -> bool {
        let mut has_any = false;
        for &id in operands.iter().filter(|id| self.locals.contains(id)) {
            self.memory.connect(user, id);
            has_any = true;
        }
        has_any
    }

    /// OpenCL's environment for SPIR-V gives ids and sizes the width of a pointer, and the other
    /// built-in variables 32 bits.
    fn check_width(&mut self, built_in: BuiltIn, ty: &Type) {
        use BuiltIn::*;
        let required = match built_in {
            GlobalInvocationId
            | LocalInvocationId
            | WorkgroupId
            | NumWorkgroups
            | GlobalOffset
            | GlobalSize
            | WorkgroupSize
            | EnqueuedWorkgroupSize
            | GlobalLinearId
            | LocalInvocationIndex => self.requirements.address_bits,
            WorkDim
            | SubgroupSize
            | SubgroupMaxSize
            | NumSubgroups
            | NumEnqueuedSubgroups
            | SubgroupId
            | SubgroupLocalInvocationId => 32,
            _ => return,
        };
        let scalar = match ty {
            Type::Vector { element, .. } => element,
            other => other,
        };
        if matches!(*scalar, Type::Int { bits } if bits != required) {
            let names = &mut self.requirements.wrong_width_built_ins;
            let name = format!("{built_in:?}");
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
}
