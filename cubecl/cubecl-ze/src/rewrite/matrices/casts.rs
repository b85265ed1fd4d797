//! Converts a matrix's elements by way of shared memory, since a direct conversion crashes Intel's
//! compiler.
//!
//! A plane stores the matrix, its units convert a few elements each, and it loads the result.

use std::collections::HashMap;

use rspirv::dr::Instruction;
use rspirv::spirv::StorageClass::Workgroup;
use rspirv::spirv::{
    BuiltIn, CooperativeMatrixLayout, Decoration, MemorySemantics, Op, Scope, Word,
};

use crate::rewrite::editor::{Edit, Editor, Operands, Result, id_operands};
use crate::rewrite::pointers::MAX_ALIGNMENT;
use crate::rewrite::types::Type;
use crate::rewrite::{Target, built_ins};

/// Returns how many bytes of shared memory this adds to the kernel.
pub(super) fn through_shared_memory(editor: &mut Editor, target: Target) -> Result<u32> {
    let planes = target.units().div_ceil(target.plane_size);
    // For each pair of matrix types, an array for the source and one for the result.
    let mut arrays = HashMap::new();
    let mut bytes = 0;
    editor.edit(|editor, cast| {
        let is_matrix = |ty| editor.describe(ty) == Type::Matrix;
        if !(cast.class.opname.contains("Convert") && cast.result_type.is_some_and(is_matrix))
            || cast.class.opname.ends_with("NV")
        {
            return Ok(Edit::Keep);
        }
        let types = [editor.type_of(cast.id(0)), cast.ty()];
        // The operands of a matrix type are its element, its scope, its rows and its columns.
        let [from, to] = types.map(|ty| editor.global(ty).expect("it is a type").ids_from(0));
        let (elements, columns) = ([from[0], to[0]], to[3]);
        let len = editor.constant(to[2])? * editor.constant(columns)?;
        if !arrays.contains_key(&types) {
            bytes += planes * len * (editor.size_of(from[0])? + editor.size_of(to[0])?);
        }
        let arrays = *arrays.entry(types).or_insert_with(|| {
            elements.map(|element| {
                let array = editor.array_type(element, planes * len);
                let array = editor.add_variable(Workgroup, array, None);
                editor.decorate(array, Decoration::Alignment, MAX_ALIGNMENT.into());
                array
            })
        });
        let addresses = |editor: &mut Editor, index| {
            [0, 1].map(|side| {
                let pointer = editor.pointer_type(Workgroup, elements[side]);
                editor.emit(Op::InBoundsAccessChain, pointer, &[arrays[side], index])
            })
        };

        let uint = editor.int_type(32);
        let plane = built_ins::load(editor, BuiltIn::SubgroupId, uint);
        let unit = built_ins::load(editor, BuiltIn::SubgroupLocalInvocationId, uint);
        let start = editor.emit_by(Op::IMul, plane, len);
        let [source, result] = addresses(editor, start);
        let layout = editor.uint(CooperativeMatrixLayout::RowMajorKHR as u32);

        emit_void(
            editor,
            Op::CooperativeMatrixStoreKHR,
            &[source, cast.id(0), layout, columns],
        );
        synchronise_plane(editor);
        let first = editor.emit(Op::IAdd, uint, &[start, unit]);
        for step in (0..len).step_by(target.plane_size as usize) {
            let index = editor.emit_by(Op::IAdd, first, step);
            let [source, result] = addresses(editor, index);
            let value = editor.emit(Op::Load, elements[0], &[source]);
            let value = editor.emit(cast.opcode(), elements[1], &[value]);
            emit_void(editor, Op::Store, &[result, value]);
        }
        synchronise_plane(editor);
        let load = Op::CooperativeMatrixLoadKHR;
        Ok(Edit::Replace(editor.emit(
            load,
            cast.ty(),
            &[result, layout, columns],
        )))
    })?;
    Ok(bytes)
}

fn synchronise_plane(editor: &mut Editor) {
    let scope = editor.uint(Scope::Subgroup as u32);
    let semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
    let semantics = editor.uint(semantics.bits());
    emit_void(editor, Op::ControlBarrier, &[scope, scope, semantics]);
}

fn emit_void(editor: &mut Editor, op: Op, operands: &[Word]) {
    editor.push(Instruction::new(op, None, None, id_operands(operands)));
}
