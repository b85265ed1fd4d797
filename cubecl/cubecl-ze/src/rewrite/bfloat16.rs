//! Stores bfloat16 as a 16-bit integer, and computes with it in single precision.
//!
//! OpenCL has no arithmetic on bfloat16, and Debian 12's driver doesn't know the type. A bfloat16 is
//! the upper half of an `f32`, so the conversions take only a few integer instructions.

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Decoration, FPRoundingMode, Op, Word};

use super::editor::{Edit, Editor, Operands, Result, Unsupported};
use super::types::Type;

pub(super) fn emulate(editor: &mut Editor) -> Result<()> {
    let mut ids = (editor.module.types_global_values.iter()).map(|it| it.result_id);
    let is_bfloat = |id: Option<Word>| id.is_some_and(|id| editor.describe(id) == Type::BFloat16);
    let Some(position) = ids.position(is_bfloat) else {
        return Ok(());
    };
    editor.edit(|editor, instruction| {
        if only_moves_bits(instruction.opcode()) {
            return Ok(Edit::Keep);
        }
        let is_bfloat = |editor: &Editor, ty| editor.scalar(ty) == Type::BFloat16;
        let result_type = instruction.result_type.filter(|&ty| is_bfloat(editor, ty));
        if result_type.is_some() && instruction.class.opname.starts_with("Atomic") {
            return Err(Unsupported("atomics on bfloat16".into()));
        }
        for operand in &mut instruction.operands {
            if let Operand::IdRef(value) = operand
                && (editor.try_type_of(*value)).is_some_and(|ty| is_bfloat(editor, ty))
            {
                *value = widen(editor, *value);
            }
        }
        match result_type {
            Some(ty) => {
                let wide = in_single_precision(editor, instruction);
                Ok(Edit::Replace(narrow(editor, wide, ty)))
            }
            None if is_conversion_to(editor, instruction, instruction.result_type) => {
                Ok(Edit::Replace(instruction.id(0)))
            }
            None => Ok(Edit::Keep),
        }
    })?;
    let ty = &mut editor.module.types_global_values[position];
    let operands = vec![16u32.into(), 0u32.into()];
    *ty = Instruction::new(Op::TypeInt, None, ty.result_id, operands);
    editor.merge_duplicates();
    Ok(())
}

fn only_moves_bits(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        Load | Store
            | Phi
            | Select
            | Undef
            | Bitcast
            | CompositeConstruct
            | CompositeExtract
            | CompositeInsert
            | VectorExtractDynamic
            | VectorInsertDynamic
            | GroupNonUniformBroadcast
            | GroupNonUniformShuffle
            | GroupNonUniformShuffleXor
            | GroupNonUniformShuffleUp
            | GroupNonUniformShuffleDown
    )
}

/// Whether `instruction` is a conversion whose operand already has the type `ty`.
fn is_conversion_to(editor: &Editor, instruction: &Instruction, ty: Option<Word>) -> bool {
    instruction.opcode() == Op::FConvert && Some(editor.type_of(instruction.id(0))) == ty
}

/// Emits `instruction` again, with `f32` in place of its bfloat16 result.
fn in_single_precision(editor: &mut Editor, instruction: &Instruction) -> Word {
    let (float, uint) = (editor.float_type(32), editor.int_type(32));
    let floats = editor.with_element(instruction.ty(), float);
    if is_conversion_to(editor, instruction, Some(floats)) {
        return instruction.id(0);
    }
    let result = editor.emit_with(instruction.opcode(), floats, instruction.operands.clone());
    let (convert_back, differs) = match instruction.opcode() {
        Op::ConvertSToF => (Op::ConvertFToS, Op::INotEqual),
        Op::ConvertUToF => (Op::ConvertFToU, Op::INotEqual),
        Op::FConvert => (Op::FConvert, Op::FUnordNotEqual),
        _ => return result,
    };
    let source = instruction.id(0);
    if !matches!(
        editor.scalar(editor.type_of(source)),
        Type::Int(32 | 64) | Type::Float(64)
    ) {
        return result;
    }
    // Rounding to nearest twice can move a value onto a tie, and then the wrong way. So this
    // truncates, and sets the lowest bit if that lost anything.
    let truncate = FPRoundingMode::RTZ.into();
    editor.decorate(result, Decoration::FPRoundingMode, truncate);
    let back = editor.emit(convert_back, editor.type_of(source), &[result]);
    let is_inexact = editor.compare(differs, back, source);
    let uints = editor.with_element(floats, uint);
    let bits = editor.bitcast(result, uints);
    let odd = editor.emit_by(Op::BitwiseOr, bits, 1);
    let bits = editor.emit(Op::Select, uints, &[is_inexact, odd, bits]);
    editor.bitcast(bits, floats)
}

fn widen(editor: &mut Editor, value: Word) -> Word {
    let (ty, short, float) = (
        editor.type_of(value),
        editor.int_type(16),
        editor.float_type(32),
    );
    let (shorts, floats) = (
        editor.with_element(ty, short),
        editor.with_element(ty, float),
    );
    let bits = editor.bitcast(value, shorts);
    let bits = editor.resize(bits, 32);
    let bits = editor.emit_by(Op::ShiftLeftLogical, bits, 16);
    editor.bitcast(bits, floats)
}

/// Rounds `f32`s to the bfloat16 type `ty`, with ties to even.
fn narrow(editor: &mut Editor, value: Word, ty: Word) -> Word {
    const QUIET_BIT: u32 = 1 << 22;
    let uint = editor.int_type(32);
    let uints = editor.with_element(ty, uint);
    let bits = editor.bitcast(value, uints);
    let upper = editor.emit_by(Op::ShiftRightLogical, bits, 16);
    let is_odd = editor.emit_by(Op::BitwiseAnd, upper, 1);
    let bias = editor.emit_by(Op::IAdd, is_odd, 0x7fff);
    let rounded = editor.emit(Op::IAdd, uints, &[bits, bias]);
    // Rounding a NaN could carry into its sign, and truncating one could leave an infinity.
    let is_nan = editor.compare(Op::FUnordNotEqual, value, value);
    let quiet = editor.emit_by(Op::BitwiseOr, bits, QUIET_BIT);
    let bits = editor.emit(Op::Select, uints, &[is_nan, quiet, rounded]);
    let bits = editor.emit_by(Op::ShiftRightLogical, bits, 16);
    let bits = editor.resize(bits, 16);
    editor.bitcast(bits, ty)
}
