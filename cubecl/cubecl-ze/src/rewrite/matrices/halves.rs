//! Splits each matrix of 16 rows into its upper and its lower half.
//!
//! Most of CubeCL's kernels multiply tiles of 16 × 16, and the matrix units take 8 rows of A and of
//! the accumulator. Each row of a product depends only on the same row of those two, so every
//! instruction on such a matrix becomes the same instruction on each half.

use std::collections::HashMap;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{CooperativeMatrixLayout, CooperativeMatrixUse, Op, Word};

use super::{ROWS, USE, stride_position};
use crate::rewrite::editor::{Edit, Editor, Operands, Result};
use crate::rewrite::types::Type;

/// The most rows that the matrix units take.
pub(crate) const MAX_ROWS: u32 = 8;

pub(super) fn split(editor: &mut Editor) -> Result<()> {
    // What replaces each type, constant and value that holds such a matrix, in either half.
    let mut halves = HashMap::<Word, [Word; 2]>::new();
    for mut global in editor.module.types_global_values.clone() {
        if is_too_tall(editor, &global)? {
            global.operands[ROWS] = Operand::IdRef(editor.uint(MAX_ROWS));
        } else if !mentions_any(&global, &halves) {
            continue;
        }
        let half = in_half(&global, &halves, 0);
        let half = editor.define(half.opcode(), half.result_type, half.operands);
        halves.insert(global.result(), [half; 2]);
    }
    let code = editor.module.functions[0].all_inst_iter();
    let values = code.filter(|it| it.result_type.is_some_and(|ty| halves.contains_key(&ty)));
    for value in Vec::from_iter(values.map(Operands::result)) {
        halves.insert(value, [editor.new_id(), editor.new_id()]);
    }

    editor.edit(|editor, instruction| {
        if !mentions_any(instruction, &halves) {
            return Ok(Edit::Keep);
        }
        editor.push(in_half(instruction, &halves, 0));
        let mut lower = in_half(instruction, &halves, 1);
        if let Some(position) = stride_position(&lower) {
            lower.operands[0] = Operand::IdRef(lower_half_address(editor, &lower, position)?);
        }
        editor.push(lower);
        Ok(Edit::Remove)
    })
}

fn is_too_tall(editor: &Editor, global: &Instruction) -> Result<bool> {
    Ok(
        global.result_id.map(|id| editor.describe(id)) == Some(Type::Matrix)
            && editor.constant(global.id(ROWS))? == 2 * MAX_ROWS
            && editor.constant(global.id(USE))? != CooperativeMatrixUse::MatrixBKHR as u32,
    )
}

fn mentions_any(instruction: &Instruction, halves: &HashMap<Word, [Word; 2]>) -> bool {
    let mut ids = instruction
        .ids_from(0)
        .into_iter()
        .chain(instruction.result_type);
    ids.any(|id| halves.contains_key(&id))
}

fn in_half(whole: &Instruction, halves: &HashMap<Word, [Word; 2]>, half: usize) -> Instruction {
    let mut copy = whole.clone();
    let operands = copy.operands.iter_mut().filter_map(Operand::id_ref_any_mut);
    for id in operands
        .chain(&mut copy.result_type)
        .chain(&mut copy.result_id)
    {
        *id = halves.get(id).map_or(*id, |ids| ids[half]);
    }
    copy
}

fn lower_half_address(editor: &mut Editor, access: &Instruction, stride: usize) -> Result<Word> {
    let layout = editor.constant(access.id(stride - 1))?;
    let offset = match layout == CooperativeMatrixLayout::RowMajorKHR as u32 {
        true => {
            let stride = editor.resize(access.id(stride), 64);
            editor.emit_by(Op::IMul, stride, MAX_ROWS)
        }
        false => editor.uint(MAX_ROWS),
    };
    let pointer = access.id(0);
    Ok(editor.emit(
        Op::InBoundsPtrAccessChain,
        editor.type_of(pointer),
        &[pointer, offset],
    ))
}
