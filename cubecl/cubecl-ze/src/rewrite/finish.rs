//! Removes what OpenCL doesn't use, refuses what no pass knew, and writes the module's header.

use std::collections::{BTreeSet, HashSet};
use std::mem;

use rspirv::dr::{Instruction, Module, ModuleHeader, Operand};
use rspirv::spirv::{
    AddressingModel, Capability, ExecutionMode, ExecutionModel, MemoryModel, Op, Word,
};

use super::editor::{Edit, Editor, Operands, Result, id_operands};
use super::matrices::is_bfloat16_product;
use super::requirements::{capability_for, extensions_for};

pub(super) fn finish(editor: &mut Editor, name: &str, units: u32, plane: u32) -> Result<Module> {
    editor.edit(|editor, instruction| {
        Ok(match instruction.opcode() {
            // OpenCL's control flow has no structure.
            Op::LoopMerge | Op::SelectionMerge => Edit::Remove,
            // Merging types leaves these behind.
            Op::Bitcast => Edit::Replace(editor.bitcast(instruction.id(0), instruction.ty())),
            _ => Edit::Keep,
        })
    })?;
    let used = used_ids(&editor.module);
    let is_used = |it: &Instruction| it.result_id.is_some_and(|id| used.contains(&id));

    let mut capabilities = BTreeSet::from([
        Capability::Addresses,
        Capability::Kernel,
        // For the execution mode that fixes the size of a sub-group.
        Capability::SubgroupDispatch,
    ]);
    let globals = editor.module.types_global_values.iter();
    let blocks = editor.module.functions[0].blocks.iter();
    let code = blocks.flat_map(|block| &block.instructions);
    for instruction in globals.filter(|it| is_used(it)).chain(code.clone()) {
        capabilities.extend(capability_for(editor, instruction)?);
    }
    let extensions = capabilities.iter().flat_map(|&it| extensions_for(it));
    let mut extensions = BTreeSet::from_iter(extensions.copied());
    let mut capabilities = Vec::from_iter(capabilities.into_iter().map(Operand::from));
    if code.into_iter().any(is_bfloat16_product) {
        // `CooperativeMatrixBFloat16ComponentTypeINTEL`, which Khronos's grammar lacks.
        capabilities.push(Operand::LiteralBit32(6437));
        extensions.insert("SPV_INTEL_joint_matrix");
    }

    let mut header = ModuleHeader::new(editor.new_id());
    header.set_version(1, 4);
    let mut module = mem::take(&mut editor.module);
    module.types_global_values.retain(is_used);
    module.ext_inst_imports.retain(is_used);
    module.debug_string_source.retain(is_used);
    module.annotations.retain(|it| used.contains(&it.id(0)));
    module.debug_names.clear();

    let declare = |op, operands| Instruction::new(op, None, None, operands);
    let kernel = Operand::IdRef(module.entry_points[0].id(1));
    let globals = module.types_global_values.iter();
    let variables = globals.filter(|it| it.opcode() == Op::Variable);
    let mut entry = vec![ExecutionModel::Kernel.into(), kernel.clone(), name.into()];
    entry.extend(id_operands(&Vec::from_iter(
        variables.map(Operands::result),
    )));
    let mode = |mode: ExecutionMode, values: &[u32]| {
        let mut operands = vec![kernel.clone(), mode.into()];
        operands.extend(values.iter().copied().map(Operand::LiteralBit32));
        declare(Op::ExecutionMode, operands)
    };
    let model = vec![
        AddressingModel::Physical64.into(),
        MemoryModel::OpenCL.into(),
    ];
    Ok(Module {
        header: Some(header),
        capabilities: (capabilities.into_iter())
            .map(|it| declare(Op::Capability, vec![it]))
            .collect(),
        extensions: (extensions.into_iter())
            .map(|it| declare(Op::Extension, vec![it.into()]))
            .collect(),
        memory_model: Some(declare(Op::MemoryModel, model)),
        entry_points: vec![declare(Op::EntryPoint, entry)],
        execution_modes: vec![
            mode(ExecutionMode::LocalSize, &[units, 1, 1]),
            mode(ExecutionMode::SubgroupSize, &[plane]),
        ],
        ..module
    })
}

/// The ids that the kernel defines or refers to, directly or through a type or a constant.
fn used_ids(module: &Module) -> HashSet<Word> {
    let mentioned = |it: &Instruction| {
        let ids = it.ids_from(0).into_iter();
        ids.chain(it.result_type).chain(it.result_id)
    };
    let code = module.functions[0].all_inst_iter();
    let mut used: HashSet<Word> = code.flat_map(mentioned).collect();
    for global in module.types_global_values.iter().rev() {
        if global.result_id.is_some_and(|id| used.contains(&id)) {
            used.extend(mentioned(global));
        }
    }
    used
}
