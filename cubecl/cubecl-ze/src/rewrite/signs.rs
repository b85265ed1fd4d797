//! Keeps `cubecl-spirv` from losing track of which integers are signed. This one pass works on
//! CubeCL's IR, before that is compiled.
//!
//! SPIR-V's integers have no sign, so to translate a cast `cubecl-spirv` looks up the last type that
//! the operand had. That goes wrong in four cases:
//!
//! - The read of a scalar argument has none, so an `i32` of -1 becomes 4294967295.0.
//! - A cast that only changes the sign is dropped, and its operand takes over its type. After
//!   `x as u32`, `x as i64` extends with zeros.
//! - `cubecl-spirv` adds such a cast itself, to count the bits of an `i8` or an `i16`.
//! - It adds more when it expands saturating arithmetic, `dp4a` and the powers of integers.
//!
//! So this gives those casts operands of their own, by adding two operations that cancel out. The
//! driver's compiler removes them again.

use cubecl_core::ir::dialect::bitwise::BitwiseNotOp;
use cubecl_core::ir::dialect::general::{CastOp, ReadScalarOp, ReinterpretCastOp};
use cubecl_core::ir::dialect::math::{Dp4aOp, PowiOp, SNegOp, SaturatingSAddOp, SaturatingSSubOp};
use cubecl_core::ir::interfaces::TypedExt;
use cubecl_core::ir::prelude::{
    Context, Op, Operation, OperationPtrExt, Ptr, Value, visit_all_ops_of_type,
};
use cubecl_server::kernel::KernelDefinition;

/// Makes an operation on one value, without placing it.
type Unary = fn(&mut Context, Value) -> Ptr<Operation>;

// The two differ so that CubeCL can't merge a value that loses its sign with one that has to keep it.
const NEGATE: Unary = |context, value| SNegOp::new(context, value).get_operation();
const INVERT: Unary = |context, value| BitwiseNotOp::new(context, value).get_operation();

pub(crate) fn protect_signs(kernel: &KernelDefinition) {
    let module = kernel.body.state().module.get_operation();
    let context = kernel.body.ctx_mut();
    let mut casts = find::<CastOp>(context, module);
    casts.extend(find::<ReinterpretCastOp>(context, module));
    for cast in casts {
        let [from, to] =
            [cast.operand(context, 0), cast.result(context)].map(|it| integer(context, it));
        match (from, to) {
            (Some(from), Some(to)) if from.bytes == to.bytes && from.is_signed != to.is_signed => {
                apply_to_operand(context, cast, 0, INVERT);
                apply_to_result(context, cast, INVERT);
            }
            (Some(from), _) if from.is_signed && from.bytes < 4 => {
                apply_to_operand(context, cast, 0, NEGATE);
                apply_to_operand(context, cast, 0, NEGATE);
            }
            _ => {}
        }
    }
    let mut expanded = find::<PowiOp>(context, module);
    expanded.retain(|power| integer(context, power.result(context)).is_some());
    expanded.extend(find::<SaturatingSAddOp>(context, module));
    expanded.extend(find::<SaturatingSSubOp>(context, module));
    expanded.extend(find::<Dp4aOp>(context, module));
    for operation in expanded {
        for position in [0, 1] {
            apply_to_operand(context, operation, position, INVERT);
            apply_to_operand(context, operation, position, INVERT);
        }
    }
    for read in find::<ReadScalarOp>(context, module) {
        if read.result(context).is_signed_int(context) {
            apply_to_result(context, read, NEGATE);
            apply_to_result(context, read, NEGATE);
        }
    }
}

fn find<T: Op>(context: &Context, module: Ptr<Operation>) -> Vec<Ptr<Operation>> {
    let mut found = Vec::new();
    visit_all_ops_of_type::<T, _>(context, &mut found, module, |_, found, op| {
        found.push(op.get_operation());
    });
    found
}

struct Integer {
    bytes: usize,
    is_signed: bool,
}

/// Describes an integer, or the elements of a vector of them.
fn integer(context: &Context, value: Value) -> Option<Integer> {
    let scalar = (!value.is_ptr(context)).then(|| value.scalar_ty(context))?;
    (scalar.is_int(context) || scalar.is_index(context)).then(|| Integer {
        bytes: scalar.size(context),
        is_signed: scalar.is_signed_int(context),
    })
}

fn apply_to_operand(
    context: &mut Context,
    operation: Ptr<Operation>,
    position: usize,
    unary: Unary,
) {
    let operand = operation.operand(context, position);
    let added = unary(context, operand);
    added.insert_before(context, operation);
    let changed = added.result(context);
    operand.replace_some_uses_with(context, |_, it| it.user_op() == operation, &changed);
}

fn apply_to_result(context: &mut Context, operation: Ptr<Operation>, unary: Unary) {
    let result = operation.result(context);
    let added = unary(context, result);
    added.insert_after(context, operation);
    let changed = added.result(context);
    result.replace_some_uses_with(context, |_, it| it.user_op() != added, &changed);
}
