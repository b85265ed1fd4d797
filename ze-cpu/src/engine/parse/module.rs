//! Everything that a module declares, by id.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use spirv::{
    AddressingModel, Decoration, ExecutionModel, FunctionParameterAttribute, MemoryModel, Op,
};

use super::{Function, Id, Instruction, Operands, Type, binary};
use crate::engine::BuildError;
use crate::engine::error::{Result, bail, unsupported};

/// Debug names are only used in error reports, and are cut to this many characters.
const NAME_LENGTH: usize = 256;

/// The decorations that change what a kernel does, and that a decoration group can carry.
const GROUP_DECORATIONS: [Decoration; 6] = [
    Decoration::BuiltIn,
    Decoration::CPacked,
    Decoration::Constant,
    Decoration::FPRoundingMode,
    Decoration::FuncParamAttr,
    Decoration::SaturatedConversion,
];

#[derive(Debug)]
pub enum InstructionSet {
    OpenCl,
    /// Debug information, and whatever else has no effect.
    Ignored,
    Unknown(String),
}

#[derive(Debug, Default)]
pub struct Module<'a> {
    pub entry_points: Vec<(Id, String)>,
    /// The operands of each execution mode, by function and mode.
    pub modes: HashMap<(Id, u32), Operands<'a>>,
    pub names: HashMap<Id, Arc<str>>,
    pub strings: HashMap<Id, Arc<str>>,
    pub sets: HashMap<Id, InstructionSet>,
    /// The instructions that define constants and variables outside any function.
    pub globals: BTreeMap<Id, Instruction<'a>>,
    pub functions: BTreeMap<Id, Function<'a>>,
    decorations: HashMap<(Id, Decoration), Operands<'a>>,
    types: HashMap<Id, Rc<Type>>,
    pub(super) pointees: HashMap<Id, Id>,
    /// The types and constants that this device can't use, each with the reason.
    refused: HashMap<Id, BuildError>,
    specialisations: HashMap<u32, u64>,
    has_memory_model: bool,
}

impl<'a> Module<'a> {
    pub fn parse(words: &'a [u32], specialisations: &[(u32, u64)]) -> Result<Self> {
        let mut module = Self {
            specialisations: specialisations.iter().copied().collect(),
            ..Self::default()
        };
        let mut instructions = binary::instructions(words)?.into_iter();
        while let Some(instruction) = instructions.next() {
            let declared = module.declare(instruction, &mut instructions);
            match declared.map_err(|error| instruction.add_to(error)) {
                Err(error) if error.is_unsupported() => module.refuse(instruction, error)?,
                declared => declared?,
            }
        }
        if !module.has_memory_model {
            bail!("the module has no OpMemoryModel");
        }
        Ok(module)
    }

    /// Keeps the error for the kernels that use what `instruction` declares.
    fn refuse(&mut self, instruction: Instruction<'a>, error: BuildError) -> Result<()> {
        // A type starts with its own id, and a constant with its type and then its id.
        let first = instruction.operands.word(0)?;
        let is_constant = self.types.contains_key(&first) || self.refused.contains_key(&first);
        let id = instruction.operands.word(usize::from(is_constant))?;
        self.refused.insert(id, error);
        Ok(())
    }

    /// Fails with the reason if this device can't use the type or constant `id`.
    pub fn check_supported(&self, id: Id) -> Result<()> {
        self.refused.get(&id).cloned().map_or(Ok(()), Err)
    }

    fn declare(
        &mut self,
        instruction: Instruction<'a>,
        rest: &mut dyn Iterator<Item = Instruction<'a>>,
    ) -> Result<()> {
        let operands = instruction.operands;
        if let Some(opcode) = instruction.unknown_opcode {
            unsupported!("opcode {opcode} is from an extension that is not supported");
        }
        match instruction.op {
            Op::Nop
            | Op::Capability
            | Op::Extension
            | Op::Source
            | Op::SourceContinued
            | Op::SourceExtension
            | Op::ModuleProcessed
            | Op::MemberName
            | Op::Line
            | Op::NoLine
            | Op::ExtInst
            | Op::ExtInstWithForwardRefsKHR
            | Op::DecorationGroup
            | Op::DecorateId
            | Op::DecorateString
            | Op::MemberDecorate
            | Op::MemberDecorateString
            | Op::GroupMemberDecorate
            | Op::AliasDomainDeclINTEL
            | Op::AliasScopeDeclINTEL
            | Op::AliasScopeListDeclINTEL => {}
            Op::MemoryModel => {
                let addressing = operands.choice(0, AddressingModel::from_u32)?;
                let memory = operands.choice(1, MemoryModel::from_u32)?;
                if (addressing, memory) != (AddressingModel::Physical64, MemoryModel::OpenCL) {
                    bail!("the module is {addressing:?} {memory:?}, not Physical64 OpenCL");
                }
                self.has_memory_model = true;
            }
            Op::EntryPoint => {
                let model = operands.choice(0, ExecutionModel::from_u32)?;
                if model != ExecutionModel::Kernel {
                    bail!("{model:?} shaders are not supported, only kernels");
                }
                let name = operands.skip(2).string();
                self.entry_points.push((operands.word(1)?, name));
            }
            Op::ExecutionMode | Op::ExecutionModeId => {
                let key = (operands.word(0)?, operands.word(1)?);
                self.modes.insert(key, operands.skip(2));
            }
            Op::Name => {
                let name = operands.skip(1).string();
                let name: String = name.chars().take(NAME_LENGTH).collect();
                self.names.insert(operands.word(0)?, name.into());
            }
            Op::String => {
                let string = operands.skip(1).string();
                self.strings.insert(operands.word(0)?, string.into());
            }
            Op::ExtInstImport => {
                let name = operands.skip(1).string();
                let set = match name.as_str() {
                    "OpenCL.std" => InstructionSet::OpenCl,
                    "OpenCL.DebugInfo.100" | "DebugInfo" | "SPIRV.debug" => InstructionSet::Ignored,
                    _ if name.starts_with("NonSemantic.") => InstructionSet::Ignored,
                    _ => InstructionSet::Unknown(name),
                };
                self.sets.insert(operands.word(0)?, set);
            }
            Op::Decorate => self.decorate(operands)?,
            Op::GroupDecorate => {
                for decoration in GROUP_DECORATIONS {
                    if let Some(value) = self.decoration(operands.word(0)?, decoration) {
                        let targets = operands.skip(1).0.iter();
                        (self.decorations).extend(targets.map(|&id| ((id, decoration), value)));
                    }
                }
            }
            Op::ConstantTrue
            | Op::ConstantFalse
            | Op::Constant
            | Op::ConstantComposite
            | Op::ConstantCompositeReplicateEXT
            | Op::SpecConstantCompositeReplicateEXT
            | Op::ConstantNull
            | Op::SpecConstantTrue
            | Op::SpecConstantFalse
            | Op::SpecConstant
            | Op::SpecConstantComposite
            | Op::SpecConstantOp
            | Op::Undef
            | Op::Variable => {
                self.globals.insert(operands.word(1)?, instruction);
            }
            Op::Function => {
                (self.functions).insert(operands.word(1)?, Function::parse(rest)?);
            }
            op => {
                let ty = self.declare_type(op, operands)?;
                self.types.insert(ty.id, Rc::new(ty));
            }
        }
        Ok(())
    }

    fn decorate(&mut self, operands: Operands<'a>) -> Result<()> {
        let Some(decoration) = Decoration::from_u32(operands.word(1)?) else {
            return Ok(());
        };
        // A parameter can have many attributes, of which only this one changes anything.
        if decoration != Decoration::FuncParamAttr
            || operands.word(2)? == FunctionParameterAttribute::ByVal as u32
        {
            (self.decorations).insert((operands.word(0)?, decoration), operands.skip(2));
        }
        Ok(())
    }

    pub fn find_type(&self, id: Id) -> Option<&Rc<Type>> {
        self.types.get(&id)
    }

    pub fn ty(&self, id: Id) -> Result<Rc<Type>> {
        match self.find_type(id) {
            Some(ty) => Ok(ty.clone()),
            None => {
                self.check_supported(id)?;
                bail!("%{id} is not a type")
            }
        }
    }

    pub fn pointee(&self, pointer: &Type) -> Result<Rc<Type>> {
        match self.pointees.get(&pointer.id) {
            Some(&pointee) => self.ty(pointee),
            None => bail!("type %{} should be a pointer", pointer.id),
        }
    }

    pub fn decoration(&self, id: Id, decoration: Decoration) -> Option<Operands<'a>> {
        self.decorations.get(&(id, decoration)).copied()
    }

    /// Whether a pointer parameter is `ByVal`, which means that the callee gets a copy of what it
    /// points to.
    pub fn is_by_value(&self, parameter: Id) -> bool {
        (self.decoration(parameter, Decoration::FuncParamAttr)).is_some()
    }

    /// The bits of a scalar constant, after specialisation.
    pub fn number(&self, id: Id) -> Result<u64> {
        let Some(Instruction { op, operands, .. }) = self.globals.get(&id) else {
            bail!("%{id} is not a constant");
        };
        let special = || self.specialisations.get(&self.spec_id(id)?).copied();
        let bits = match op {
            Op::ConstantTrue => 1,
            Op::ConstantFalse | Op::ConstantNull => 0,
            Op::Constant => operands.skip(2).number()?,
            Op::SpecConstantTrue => u64::from(special() != Some(0)),
            Op::SpecConstantFalse => u64::from(special().is_some_and(|value| value != 0)),
            Op::SpecConstant => special().unwrap_or(operands.skip(2).number()?),
            _ => bail!("Op{op:?} is not supported where a plain constant is needed"),
        };
        Ok(self.ty(operands.word(0)?)?.scalar()?.storage().wrap(bits))
    }

    fn spec_id(&self, id: Id) -> Option<u32> {
        self.decoration(id, Decoration::SpecId)?.word(0).ok()
    }

    pub fn specialisation_size(&self, spec_id: u32) -> Option<usize> {
        let mut globals = self.globals.iter();
        let (_, constant) = globals.find(|&(&id, _)| self.spec_id(id) == Some(spec_id))?;
        let ty = self.ty(constant.operands.word(0).ok()?).ok()?;
        Some(ty.scalar().ok()?.size())
    }
}
