//! The instructions that may reach the driver, and the capabilities and extensions that they need.

use rspirv::dr::Instruction;
use rspirv::spirv::{Capability as Cap, Op, StorageClass};

use super::editor::{Editor, Operands, Result, Unsupported};
use super::planes;
use super::types::Type;

/// The capability that an instruction needs, or an error if it is not known to work in OpenCL.
pub(super) fn capability_for(editor: &Editor, instruction: &Instruction) -> Result<Option<Cap>> {
    use Op::*;
    let op = instruction.opcode();
    let refuse = |detail: &str| {
        let name = instruction.class.opname;
        Err(Unsupported(format!("the instruction `Op{name}`{detail}")))
    };
    if instruction.class.opname.starts_with("Atomic") {
        let value = editor.pointee(instruction.id(0)).map(|(_, ty)| ty);
        return Ok(match (op, value.map(|ty| editor.describe(ty))) {
            (AtomicFAddEXT, Some(Type::Float(16))) => Some(Cap::AtomicFloat16AddEXT),
            (AtomicFAddEXT, Some(Type::Float(32))) => Some(Cap::AtomicFloat32AddEXT),
            (AtomicFAddEXT, Some(Type::Float(64))) => Some(Cap::AtomicFloat64AddEXT),
            (AtomicFMinEXT | AtomicFMaxEXT, Some(Type::Float(bits))) => Some(match bits {
                16 => Cap::AtomicFloat16MinMaxEXT,
                32 => Cap::AtomicFloat32MinMaxEXT,
                _ => Cap::AtomicFloat64MinMaxEXT,
            }),
            (_, Some(Type::Int(64) | Type::Float(64))) => Some(Cap::Int64Atomics),
            (_, Some(Type::Int(32) | Type::Float(_))) => None,
            _ => return refuse(" on a vector or a small integer"),
        });
    }
    Ok(Some(match op {
        TypeInt | TypeFloat | TypeVector | TypePointer => {
            use StorageClass::{CrossWorkgroup, Function, Input, UniformConstant, Workgroup};
            match editor.describe(instruction.result()) {
                Type::Int(8) => Cap::Int8,
                Type::Int(16) => Cap::Int16,
                Type::Int(64) => Cap::Int64,
                Type::Float(16) => Cap::Float16,
                Type::Float(64) => Cap::Float64,
                Type::Vector(_, 8 | 16) => Cap::Vector16,
                Type::Int(32)
                | Type::Float(32)
                | Type::Vector(_, 2..=4)
                | Type::Pointer(
                    CrossWorkgroup | Function | Input | UniformConstant | Workgroup,
                    _,
                ) => {
                    return Ok(None);
                }
                _ => return refuse(&format!(" with the operands {:?}", instruction.operands)),
            }
        }
        ExtInst if editor.called_function(instruction, "OpenCL.std").is_none() => {
            return refuse(" outside OpenCL.std");
        }
        BitReverse => Cap::BitInstructions,
        GroupNonUniformElect => Cap::GroupNonUniform,
        GroupNonUniformAll | GroupNonUniformAny => Cap::GroupNonUniformVote,
        GroupNonUniformBallot | GroupNonUniformBroadcast => Cap::GroupNonUniformBallot,
        GroupNonUniformShuffle => Cap::GroupNonUniformShuffle,
        _ if planes::is_arithmetic(op) => Cap::GroupNonUniformArithmetic,
        TypeCooperativeMatrixKHR
        | CooperativeMatrixLoadKHR
        | CooperativeMatrixStoreKHR
        | CooperativeMatrixMulAddKHR => Cap::CooperativeMatrixKHR,
        _ if NEED_NO_CAPABILITY.contains(&op) => return Ok(None),
        _ => return refuse(""),
    }))
}

#[rustfmt::skip]
const NEED_NO_CAPABILITY: &[Op] = {
    use Op::*;
    &[
        Load, Store, Variable, InBoundsAccessChain, InBoundsPtrAccessChain, ControlBarrier,
        TypeVoid, TypeBool, TypeArray, TypeStruct, TypeFunction,
        Constant, ConstantTrue, ConstantFalse, ConstantComposite, ConstantNull, Undef,
        Branch, BranchConditional, Switch, Phi, Return, Unreachable, Select, ExtInst, Line, NoLine,
        CompositeConstruct, CompositeExtract, CompositeInsert,
        VectorExtractDynamic, VectorInsertDynamic,
        Bitcast, UConvert, SConvert, FConvert, ConvertFToU, ConvertFToS, ConvertUToF, ConvertSToF,
        SNegate, IAdd, ISub, IMul, UDiv, SDiv, UMod, FNegate, FAdd, FSub, FMul, FDiv, FRem, FMod,
        Not, BitwiseAnd, BitwiseOr, BitwiseXor, BitCount,
        ShiftLeftLogical, ShiftRightLogical, ShiftRightArithmetic,
        LogicalNot, LogicalAnd, LogicalOr, LogicalEqual, LogicalNotEqual, IsNan, IsInf,
        IEqual, INotEqual, ULessThan, ULessThanEqual, UGreaterThan, UGreaterThanEqual,
        SLessThan, SLessThanEqual, SGreaterThan, SGreaterThanEqual,
        FOrdEqual, FUnordNotEqual,
        FOrdLessThan, FOrdLessThanEqual, FOrdGreaterThan, FOrdGreaterThanEqual,
    ]
};

pub(super) fn extensions_for(capability: Cap) -> &'static [&'static str] {
    use Cap::*;
    const FLOAT_ADD: &str = "SPV_EXT_shader_atomic_float_add";
    match capability {
        AtomicFloat16AddEXT => &[FLOAT_ADD, "SPV_EXT_shader_atomic_float16_add"],
        AtomicFloat32AddEXT | AtomicFloat64AddEXT => &[FLOAT_ADD],
        AtomicFloat16MinMaxEXT | AtomicFloat32MinMaxEXT | AtomicFloat64MinMaxEXT => {
            &["SPV_EXT_shader_atomic_float_min_max"]
        }
        BitInstructions => &["SPV_KHR_bit_instructions"],
        CooperativeMatrixKHR => &["SPV_KHR_cooperative_matrix"],
        _ => &[],
    }
}
