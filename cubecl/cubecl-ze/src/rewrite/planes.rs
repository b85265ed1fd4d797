//! Reduces the operations on a plane to those that Intel's compiler has.
//!
//! It has them for scalar numbers only. It also leaves the result of a shuffle from beyond the
//! plane undefined, whereas CubeCL expects a unit to keep its own value.

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{BuiltIn, Op, Word};

use super::editor::{Edit, Editor, Operands, Result};
use super::types::Type;
use super::{Target, built_ins};

pub(super) fn lower(editor: &mut Editor, target: Target) -> Result<()> {
    editor.edit(|editor, instruction| {
        let (op, value_position) = match instruction.opcode() {
            op @ Op::GroupNonUniformBroadcast => {
                instruction.operands[2] = Operand::IdRef(editor.resize(instruction.id(2), 32));
                (op, 1)
            }
            Op::GroupNonUniformShuffle
            | Op::GroupNonUniformShuffleUp
            | Op::GroupNonUniformShuffleDown
            | Op::GroupNonUniformShuffleXor => {
                let source = source_unit(editor, instruction, target);
                instruction.operands[2] = Operand::IdRef(source);
                (Op::GroupNonUniformShuffle, 1)
            }
            op if is_arithmetic(op) => (op, 2),
            _ => return Ok(Edit::Keep),
        };
        let mut elements = editor.split(instruction.id(value_position));
        for element in &mut elements {
            *element = as_number(editor, *element, |editor, number| {
                let mut operands = instruction.operands.clone();
                operands[value_position] = Operand::IdRef(number);
                editor.emit_with(op, editor.type_of(number), operands)
            });
        }
        Ok(Edit::Replace(editor.join(instruction.ty(), &elements)))
    })
}

/// Whether `op` is a reduction or a scan.
pub(super) fn is_arithmetic(op: Op) -> bool {
    (Op::GroupNonUniformIAdd as u32..=Op::GroupNonUniformFMax as u32).contains(&(op as u32))
}

/// Emits the index of the unit that a shuffle reads from.
fn source_unit(editor: &mut Editor, shuffle: &Instruction, target: Target) -> Word {
    let uint = editor.int_type(32);
    let own = built_ins::load(editor, BuiltIn::SubgroupLocalInvocationId, uint);
    let operand = editor.resize(shuffle.id(2), 32);
    let source = match shuffle.opcode() {
        Op::GroupNonUniformShuffleUp => editor.emit(Op::ISub, uint, &[own, operand]),
        Op::GroupNonUniformShuffleDown => editor.emit(Op::IAdd, uint, &[own, operand]),
        Op::GroupNonUniformShuffleXor => editor.emit(Op::BitwiseXor, uint, &[own, operand]),
        _ => operand,
    };
    // A cube's last plane may not be full.
    let plane_size = match target.units().is_multiple_of(target.plane_size) {
        true => editor.uint(target.plane_size),
        false => built_ins::load(editor, BuiltIn::SubgroupSize, uint),
    };
    let is_inside = editor.compare(Op::ULessThan, source, plane_size);
    editor.emit(Op::Select, uint, &[is_inside, source, own])
}

/// Applies `operation` to a scalar. A `bool` goes through it as an integer.
fn as_number(
    editor: &mut Editor,
    value: Word,
    operation: impl FnOnce(&mut Editor, Word) -> Word,
) -> Word {
    if editor.describe(editor.type_of(value)) != Type::Bool {
        return operation(editor, value);
    }
    let (uint, one, zero) = (editor.int_type(32), editor.uint(1), editor.uint(0));
    let number = editor.emit(Op::Select, uint, &[value, one, zero]);
    let result = operation(editor, number);
    editor.compare(Op::INotEqual, result, zero)
}
