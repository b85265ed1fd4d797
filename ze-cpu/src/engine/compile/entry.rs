//! A kernel's entry: its parameters and execution modes.

use spirv::{ExecutionMode, StorageClass};

use super::link::Symbol;
use super::value::Pointer;
use super::{Compiler, Linked, Value, instrument, registers};
use crate::engine::code::{Code, Field, Input, Register, Storage, Terminator};
use crate::engine::error::{Result, bail};
use crate::engine::limits::{MAX_ARGUMENTS_SIZE, MAX_GROUP_SIZE, SUB_GROUP_SIZES, group_items};
use crate::engine::memory::Space;
use crate::engine::parse::{Id, Kind, Module, Type};
use crate::engine::{Kernel, ParameterKind};

/// Compiles the entry point whose function is `id` in module `source`.
pub fn kernel(linked: &Linked<'_>, source: usize, id: Id, name: &str) -> Result<Kernel> {
    let module = &linked.modules[source];
    let symbol = Symbol { source, id };
    check_float_modes(module, id)?;
    let required_group_size = required_group_size(module, id)?;
    let required_sub_group_size = required_sub_group_size(module, id)?;

    let mut compiler = Compiler::new(linked, source);
    compiler.sub_group_size = required_sub_group_size.unwrap_or(compiler.sub_group_size);
    let mut parameters = compiler.entry(symbol);
    if let (None, Some(size)) = (required_sub_group_size, compiler.better_sub_group_size) {
        compiler = Compiler::new(linked, source);
        compiler.sub_group_size = size;
        parameters = compiler.entry(symbol);
    }
    Ok(Kernel {
        name: name.to_owned(),
        parameters: parameters?,
        required_group_size,
        required_sub_group_size,
        sub_group_size: compiler.sub_group_size,
        code: compiler.finish()?,
        variables: linked.variables.clone(),
    })
}

/// Rejects other float modes, since arithmetic always rounds to nearest and keeps subnormals.
fn check_float_modes(module: &Module<'_>, id: Id) -> Result<()> {
    for mode in [
        ExecutionMode::DenormFlushToZero,
        ExecutionMode::RoundingModeRTZ,
        ExecutionMode::RoundingModeRTPINTEL,
        ExecutionMode::RoundingModeRTNINTEL,
    ] {
        if module.modes.contains_key(&(id, mode as u32)) {
            bail!("OpExecutionMode {mode:?} is not supported");
        }
    }
    Ok(())
}

fn required_group_size(module: &Module<'_>, id: Id) -> Result<Option<[u32; 3]>> {
    let mode = |mode: ExecutionMode| module.modes.get(&(id, mode as u32));
    let mut size = [0; 3];
    for (dimension, extent) in size.iter_mut().enumerate() {
        *extent = match (
            mode(ExecutionMode::LocalSize),
            mode(ExecutionMode::LocalSizeId),
        ) {
            (Some(literals), _) => literals.word(dimension)?,
            (_, Some(ids)) => module.number(ids.word(dimension)?)? as u32,
            (None, None) => return Ok(None),
        };
    }
    if group_items(size).is_none() {
        bail!("a group must have 1 to {MAX_GROUP_SIZE} work items, but its size is {size:?}");
    }
    Ok(Some(size))
}

fn required_sub_group_size(module: &Module<'_>, id: Id) -> Result<Option<u32>> {
    let mode = module.modes.get(&(id, ExecutionMode::SubgroupSize as u32));
    match mode.map(|operands| operands.word(0)).transpose()? {
        Some(size) if !SUB_GROUP_SIZES.contains(&size) => {
            bail!("the sub-group size {size} is not one of {SUB_GROUP_SIZES:?}")
        }
        size => Ok(size),
    }
}

impl Compiler<'_> {
    /// Compiles a kernel's parameters and its body.
    fn entry(&mut self, symbol: Symbol) -> Result<Vec<ParameterKind>> {
        let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
        for (index, &(ty, id)) in self.linked.function(symbol)?.parameters.iter().enumerate() {
            let ty = self.module().ty(ty)?;
            let (kind, registers) = self.parameter(index, id, &ty)?;
            self.add_steps(ty.parts)?;
            parameters.push(kind);
            arguments.push(Value::new(ty, registers)?);
        }
        self.inline(symbol, &arguments, &[])?;
        Ok(parameters)
    }

    fn parameter(
        &mut self,
        index: usize,
        id: Id,
        ty: &Type,
    ) -> Result<(ParameterKind, Vec<Register>)> {
        let Kind::Pointer(class) = ty.kind else {
            let kind = value_kind(index, ty)?;
            let leaves = ty.leaves()?;
            let fields = leaves.iter().map(|&(field, _)| field);
            let bits = fields.map(|field| self.out.input(Input::Argument { index, field }));
            let bits: Vec<_> = bits.collect();
            return Ok((kind, self.gather(ty, &bits)?));
        };
        let label = match self.module().names.get(&id) {
            Some(name) => format!("argument {index} (`{name}`)"),
            None => format!("argument {index}"),
        };
        let (kind, pointer) = match class {
            _ if self.module().is_by_value(id) => {
                let pointee = self.module().pointee(ty)?;
                let kind = value_kind(index, &pointee)?;
                (kind, self.argument_in_memory(index, id, pointee.size)?)
            }
            StorageClass::Workgroup => {
                let tag = self.object(label, Storage::Argument(index), false)?;
                if let Ok(pointee) = self.module().pointee(ty) {
                    self.note_uninitialised(tag, &pointee)?;
                }
                let pointer = self.constant_pointer(Space::Local.address(tag), tag);
                (ParameterKind::Local, pointer)
            }
            StorageClass::CrossWorkgroup
            | StorageClass::UniformConstant
            | StorageClass::Generic => {
                let constant = class == StorageClass::UniformConstant;
                let tag = self.object(label, Storage::Argument(index), constant)?;
                let field = Field { offset: 0, size: 8 };
                let address = self.out.input(Input::Argument { index, field });
                let tag = self.out.constant(tag);
                (ParameterKind::Pointer, Pointer { address, tag })
            }
            _ => bail!("parameter {index} of a kernel can't point into {class:?} storage"),
        };
        Ok((kind, pointer.registers()))
    }

    /// Puts the bytes of a by-value argument into private memory.
    fn argument_in_memory(&mut self, index: usize, id: Id, size: u64) -> Result<Pointer> {
        let pointer = self.private_object(id, size)?;
        let size = size as usize;
        let fields = (0..size).step_by(8).map(|offset| Field {
            offset,
            size: (size - offset).min(8),
        });
        let parts = fields.map(|field| (field, self.out.input(Input::Argument { index, field })));
        let parts: Vec<_> = parts.collect();
        self.store_fields(pointer, &parts, 1);
        Ok(pointer)
    }

    fn finish(mut self) -> Result<Code> {
        self.out.end(Terminator::Return);
        let checks = self.out.checks;
        let (mut blocks, sources) = self.out.finish();
        let sites = checks.any().then(|| instrument::number_sites(&mut blocks));
        let written = (checks.races).then(|| instrument::written_objects(&blocks, &sources));
        let allocation = registers::allocate(&mut blocks, &sources)?;
        let instructions = blocks.iter().map(|block| block.instructions.len() as u64);
        Ok(Code {
            registers: allocation.count,
            inputs: allocation.inputs,
            objects: self.objects,
            private_size: self.private_size as usize,
            local_size: self.local_size as usize,
            has_barriers: (blocks.iter())
                .any(|block| matches!(block.terminator, Terminator::Barrier(_))),
            cost: (!allocation.has_loops).then(|| instructions.sum()),
            checks,
            sites: sites.unwrap_or_default(),
            written: written.flatten(),
            blocks,
        })
    }
}

fn value_kind(index: usize, ty: &Type) -> Result<ParameterKind> {
    if ty.size > MAX_ARGUMENTS_SIZE.into() {
        bail!("parameter {index} is larger than the limit of {MAX_ARGUMENTS_SIZE} bytes");
    }
    let size = ty.size as usize;
    Ok(ParameterKind::Value { size })
}
