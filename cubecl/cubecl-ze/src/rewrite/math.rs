//! Replaces the functions of `GLSL.std.450` with those of `OpenCL.std`, and expands the arithmetic
//! that OpenCL or Intel's compiler lacks.

use std::collections::HashSet;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{CLOp, GLOp, Op, Word};

use super::editor::{Edit, Editor, Operands, Result, Unsupported};
use super::types::Type;

pub(super) const GLSL: &str = "GLSL.std.450";

pub(super) fn lower(editor: &mut Editor) -> Result<()> {
    let mut high_halves = HashSet::new();
    editor.edit(|editor, instruction| {
        if let Some(number) = editor.called_function(instruction, GLSL) {
            return glsl_function(editor, number, instruction).map(Edit::Replace);
        }
        Ok(Edit::Replace(match instruction.opcode() {
            Op::Dot | Op::SDot | Op::UDot => {
                let (left, right) = (instruction.id(0), instruction.id(1));
                dot(editor, instruction.opcode(), instruction.ty(), left, right)
            }
            // Intel's compiler can't link these, and CubeCL takes only the high half from them.
            op @ (Op::SMulExtended | Op::UMulExtended) => {
                let function = match op {
                    Op::SMulExtended => CLOp::s_mul_hi,
                    _ => CLOp::u_mul_hi,
                };
                let ty = editor.type_of(instruction.id(0));
                let high = editor.call(function, ty, &instruction.ids_from(0));
                high_halves.insert(high);
                high
            }
            Op::CompositeExtract if high_halves.contains(&instruction.id(0)) => {
                if instruction.operands[1..] != [Operand::LiteralBit32(1)] {
                    return Err(Unsupported("the low half of an extended product".into()));
                }
                instruction.id(0)
            }
            // This is how `cubecl-spirv` writes `!=`, which in Rust is true for a NaN.
            Op::FOrdNotEqual => {
                editor.compare(Op::FUnordNotEqual, instruction.id(0), instruction.id(1))
            }
            // Intel's compiler is built on LLVM, where both operands of a shift have one type.
            Op::ShiftLeftLogical | Op::ShiftRightLogical | Op::ShiftRightArithmetic => {
                if let Type::Int(bits) = editor.scalar(instruction.ty()) {
                    let distance = editor.resize(instruction.id(1), bits);
                    instruction.operands[1] = Operand::IdRef(distance);
                }
                return Ok(Edit::Keep);
            }
            _ => return Ok(Edit::Keep),
        }))
    })
}

fn glsl_function(editor: &mut Editor, number: u32, call: &Instruction) -> Result<Word> {
    let (ty, arguments) = (call.ty(), call.ids_from(2));
    let function = GLOp::from_u32(number);
    if let Some(function) = function.and_then(equivalent) {
        return Ok(editor.call(function, ty, &arguments));
    }
    let x = arguments[0];
    Ok(match function {
        // Both searches give -1 if no bit is set. `cubecl-spirv` uses them on 32 bits only.
        Some(GLOp::FindUMsb) => {
            let (zeros, top) = (editor.call(CLOp::clz, ty, &[x]), editor.splat(ty, 31));
            editor.emit(Op::ISub, ty, &[top, zeros])
        }
        Some(GLOp::FindILsb) => {
            let (zero, none) = (editor.splat(ty, 0), editor.splat(ty, u32::MAX));
            let is_zero = editor.compare(Op::IEqual, x, zero);
            let zeros = editor.call(CLOp::ctz, ty, &[x]);
            editor.emit(Op::Select, ty, &[is_zero, none, zeros])
        }
        // OpenCL has these two, but only for vectors of up to four elements.
        Some(GLOp::Length) => length(editor, x),
        Some(GLOp::Normalize) => {
            let lengths = vec![length(editor, x); editor.elements(ty).1 as usize];
            let lengths = editor.join(ty, &lengths);
            editor.emit(Op::FDiv, ty, &[x, lengths])
        }
        Some(other) => return Err(Unsupported(format!("`{other:?}` of {GLSL}"))),
        None => return Err(Unsupported(format!("function {number} of {GLSL}"))),
    })
}

fn equivalent(function: GLOp) -> Option<CLOp> {
    Some(match function {
        GLOp::Acos => CLOp::acos,
        GLOp::Acosh => CLOp::acosh,
        GLOp::Asin => CLOp::asin,
        GLOp::Asinh => CLOp::asinh,
        GLOp::Atan => CLOp::atan,
        GLOp::Atan2 => CLOp::atan2,
        GLOp::Atanh => CLOp::atanh,
        GLOp::Ceil => CLOp::ceil,
        GLOp::Cos => CLOp::cos,
        GLOp::Cosh => CLOp::cosh,
        GLOp::Degrees => CLOp::degrees,
        GLOp::Exp => CLOp::exp,
        GLOp::FAbs => CLOp::fabs,
        GLOp::FClamp => CLOp::fclamp,
        GLOp::Floor => CLOp::floor,
        GLOp::Fma => CLOp::fma,
        GLOp::FMax => CLOp::fmax,
        GLOp::FMin => CLOp::fmin,
        GLOp::InverseSqrt => CLOp::rsqrt,
        GLOp::Log => CLOp::log,
        GLOp::Pow => CLOp::pow,
        GLOp::Radians => CLOp::radians,
        // CubeCL rounds a tie to even, and OpenCL's `round` rounds it away from zero.
        GLOp::Round => CLOp::rint,
        GLOp::SAbs => CLOp::s_abs,
        GLOp::SClamp => CLOp::s_clamp,
        GLOp::Sin => CLOp::sin,
        GLOp::Sinh => CLOp::sinh,
        GLOp::SMax => CLOp::s_max,
        GLOp::SMin => CLOp::s_min,
        GLOp::Sqrt => CLOp::sqrt,
        GLOp::Tan => CLOp::tan,
        GLOp::Tanh => CLOp::tanh,
        GLOp::Trunc => CLOp::trunc,
        GLOp::UClamp => CLOp::u_clamp,
        GLOp::UMax => CLOp::u_max,
        GLOp::UMin => CLOp::u_min,
        _ => return None,
    })
}

fn length(editor: &mut Editor, vector: Word) -> Word {
    let (scalar, _) = editor.elements(editor.type_of(vector));
    let square = dot(editor, Op::Dot, scalar, vector, vector);
    editor.call(CLOp::sqrt, scalar, &[square])
}

/// Emits a dot product of any length. An integer's result type `ty` may be wider than its operands.
fn dot(editor: &mut Editor, op: Op, ty: Word, left: Word, right: Word) -> Word {
    let (widen, multiply, add) = match op {
        Op::SDot => (Op::SConvert, Op::IMul, Op::IAdd),
        Op::UDot => (Op::UConvert, Op::IMul, Op::IAdd),
        _ => (Op::FConvert, Op::FMul, Op::FAdd),
    };
    let vector = editor.with_element(editor.type_of(left), ty);
    let factors = [left, right].map(|factor| match editor.type_of(factor) == vector {
        true => factor,
        false => editor.emit(widen, vector, &[factor]),
    });
    let products = editor.emit(multiply, vector, &factors);
    let products = editor.split(products);
    let add = |sum, &product: &Word| editor.emit(add, ty, &[sum, product]);
    products[1..].iter().fold(products[0], add)
}
