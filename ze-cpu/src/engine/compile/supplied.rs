//! The functions that Intel's compiler supplies to a module that imports them.
//!
//! Triton and SYCL import some, and so does clang for an OpenCL C function that its translator
//! doesn't know. A module that exports one of these names takes precedence.

use std::collections::HashMap;
use std::sync::LazyLock;

use spirv::{BuiltIn, Op, OpenclStd100Op as Cl};

use super::conversion::intel_conversion;
use super::group::Participants;
use super::{Compiler, Expression};
use crate::engine::code::{Action, Fences, Field, Register};
use crate::engine::error::{Result, bail};
use crate::engine::scalar::{Int, Scalar, integer};

/// No module is expected to export a name that starts with one of these.
const RESERVED_PREFIXES: [&str; 6] = [
    "__builtin_",
    "__spirv_",
    "__devicelib_",
    "intel_",
    "sub_group_",
    "work_group_",
];

/// The instructions of `OpenCL.std`, by name.
static OPENCL: LazyLock<HashMap<String, Cl>> = LazyLock::new(|| {
    let instructions = (0..256).filter_map(Cl::from_u32);
    instructions.map(|op| (format!("{op:?}"), op)).collect()
});

/// The OpenCL C function that reads each built-in variable.
const QUERIES: [(&str, BuiltIn); 22] = [
    ("get_global_id", BuiltIn::GlobalInvocationId),
    ("get_local_id", BuiltIn::LocalInvocationId),
    ("get_group_id", BuiltIn::WorkgroupId),
    ("get_global_offset", BuiltIn::GlobalOffset),
    ("get_global_size", BuiltIn::GlobalSize),
    ("get_local_size", BuiltIn::WorkgroupSize),
    ("get_enqueued_local_size", BuiltIn::EnqueuedWorkgroupSize),
    ("get_num_groups", BuiltIn::NumWorkgroups),
    ("get_work_dim", BuiltIn::WorkDim),
    ("get_global_linear_id", BuiltIn::GlobalLinearId),
    ("get_local_linear_id", BuiltIn::LocalInvocationIndex),
    ("get_sub_group_id", BuiltIn::SubgroupId),
    ("get_sub_group_local_id", BuiltIn::SubgroupLocalInvocationId),
    ("get_sub_group_size", BuiltIn::SubgroupSize),
    ("get_max_sub_group_size", BuiltIn::SubgroupMaxSize),
    ("get_num_sub_groups", BuiltIn::NumSubgroups),
    ("get_enqueued_num_sub_groups", BuiltIn::NumEnqueuedSubgroups),
    ("get_sub_group_eq_mask", BuiltIn::SubgroupEqMask),
    ("get_sub_group_ge_mask", BuiltIn::SubgroupGeMask),
    ("get_sub_group_gt_mask", BuiltIn::SubgroupGtMask),
    ("get_sub_group_le_mask", BuiltIn::SubgroupLeMask),
    ("get_sub_group_lt_mask", BuiltIn::SubgroupLtMask),
];

/// A function's name, and the rest of its symbol, which encodes the parameters' types. The rest is
/// empty if the symbol is not mangled.
fn demangle(symbol: &str) -> (&str, &str) {
    let split = || {
        let rest = symbol.strip_prefix("_Z")?;
        let (length, rest) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
        rest.split_at_checked(length.parse().ok()?)
    };
    split().unwrap_or((symbol, ""))
}

/// Whether the first and the second parameter are signed integers, or vectors of them.
fn signedness(parameters: &str) -> [bool; 2] {
    let mut types = parameters.chars().filter(|it| "cahstijlm".contains(*it));
    let mut next = || types.next().map(|code| "casil".contains(code));
    let first = next().unwrap_or(true);
    // A vector type that is repeated is written as a reference to the first.
    let second = if parameters.contains("S_") {
        None
    } else {
        next()
    };
    [first, second.unwrap_or(first)]
}

impl<'a> Compiler<'a> {
    /// Compiles a call of the import `symbol`. Returns `None` if some other module has to export it.
    pub(super) fn supplied_function(
        &mut self,
        symbol: &str,
        call: &Expression<'a>,
    ) -> Result<Option<Vec<Register>>> {
        let (name, parameters) = demangle(symbol);
        let is_reserved = RESERVED_PREFIXES.iter().any(|it| name.starts_with(it))
            || matches!(
                (name, parameters.is_empty()),
                ("global_barrier", true) | ("sigm" | "named_barrier_init", false)
            );
        // OpenCL C's functions are always mangled, so a plain `min` is the application's own.
        if parameters.is_empty() && !is_reserved {
            return Ok(None);
        }
        let arguments = Expression {
            ty: call.ty.clone(),
            operands: call.operands.skip(1),
            ..*call
        };
        let result = (self.call_by_name(name, signedness(parameters), &arguments))
            .map_err(|error| error.note("calling", &name))?;
        if result.is_none() && is_reserved {
            bail!("the function `{name}`, which Intel's compiler may supply, is not supported");
        }
        Ok(result)
    }

    fn call_by_name(
        &mut self,
        name: &str,
        signed: [bool; 2],
        e: &Expression<'a>,
    ) -> Result<Option<Vec<Register>>> {
        if let Some(built_in) = query(name) {
            return self.query(built_in, e).map(Some);
        }
        if let Some(rest) = name.strip_prefix("dot") {
            let (accumulates, rest) = rest
                .strip_prefix("_acc_sat")
                .map_or((false, rest), |rest| (true, rest));
            let signed = match rest.strip_prefix("_4x8packed_").map(str::as_bytes) {
                Some([a, b, ..]) => Some([*a == b's', *b == b's']),
                _ => (rest.is_empty() && e.ty.int().is_ok()).then_some(signed),
            };
            if let Some(signed) = signed {
                return self.dot_product(e, signed, accumulates).map(Some);
            }
        }
        if let Some(op) = conversion(name) {
            return self.convert_by_name(op, name, e).map(Some);
        }
        if let Some(rest) = name.strip_prefix("intel_sub_group_") {
            if rest.contains("block_prefetch") {
                return Ok(Some(Vec::new()));
            }
            if let Some(rest) = rest.strip_prefix("2d_block_") {
                return self.block_2d_function(rest, e.operands);
            }
            if let Some(result) = self.narrow_collective(rest, signed[0], e)? {
                return Ok(Some(result));
            }
        }
        if let Some(rest) = name.strip_prefix("intel_subgroup_block_read_") {
            return self.extended_block_read(rest, e);
        }
        let op = match name {
            "__devicelib_assert_fail" => return self.fail_assertion(e).map(Some),
            "barrier" | "work_group_barrier" | "sub_group_barrier" => {
                let participants = match name {
                    "sub_group_barrier" => Participants::SubGroup,
                    _ => Participants::Group,
                };
                // The flags are `CLK_LOCAL_MEM_FENCE` and `CLK_GLOBAL_MEM_FENCE`.
                let flags = self.flags(e.operands, 0)?;
                let [local, global] = [1, 2].map(|flag| flags & flag != 0);
                self.barrier_with(participants, Fences { local, global });
                return Ok(Some(Vec::new()));
            }
            "mem_fence" | "read_mem_fence" | "write_mem_fence" | "atomic_work_item_fence" => {
                self.memory_barrier();
                return Ok(Some(Vec::new()));
            }
            "sub_group_shuffle" | "intel_sub_group_shuffle" => Op::SubgroupShuffleINTEL,
            "sub_group_shuffle_xor" | "intel_sub_group_shuffle_xor" => Op::SubgroupShuffleXorINTEL,
            "sub_group_shuffle_up" => Op::GroupNonUniformShuffleUp,
            "sub_group_shuffle_down" => Op::GroupNonUniformShuffleDown,
            "__spirv_SubgroupMatrixMultiplyAccumulateINTEL" => {
                let flags = self.constant_value(e.operands, 4).unwrap_or(0);
                return self.multiply_with_flags(e, flags as u32).map(Some);
            }
            _ => {
                return match math_function(name, e.ty.scalar().ok(), signed[0]) {
                    Some(op) => self.opencl(op, &e.ty, e.operands).map(Some),
                    None => self.matrix_function(name, e),
                };
            }
        };
        self.shuffle(op, e.operands).map(Some)
    }

    fn query(&mut self, built_in: BuiltIn, e: &Expression<'a>) -> Result<Vec<Register>> {
        let mut values = self.built_in(built_in, &e.ty)?;
        if values.len() != 3 {
            return Ok(values);
        }
        // Beyond the third dimension, an id is 0 and a size is 1.
        let is_size = matches!(
            built_in,
            BuiltIn::GlobalSize
                | BuiltIn::WorkgroupSize
                | BuiltIn::EnqueuedWorkgroupSize
                | BuiltIn::NumWorkgroups
        );
        values.insert(0, self.out.constant(is_size.into()));
        let dimension = self.operand(e.operands, 0)?.single()?;
        let operands = [dimension, self.out.constant(1)];
        let index = self.out.compute(&integer::add(Int::I64), &operands);
        Ok(vec![self.pick(&values, index)])
    }

    fn convert_by_name(&mut self, op: Op, name: &str, e: &Expression<'a>) -> Result<Vec<Register>> {
        let operation = intel_conversion(op);
        let argument = self.operand(e.operands, 0)?;
        if !name.starts_with("__devicelib_") {
            return self.out.map(&operation, &[argument]);
        }
        // SYCL's functions take a reference, and those for vectors write through a second one.
        let count = name
            .rsplit_once("Vec")
            .and_then(|(_, count)| count.parse::<u8>().ok());
        let [from, to] = if op == Op::ConvertFToBF16INTEL {
            [4, 2]
        } else {
            [2, 4]
        };
        let fields = |size| {
            (0..count.unwrap_or(1).into()).map(move |index: usize| Field {
                offset: index * size,
                size,
            })
        };
        let values = self.load_fields(argument.pointer()?, fields(from).collect(), from as u64);
        let results = self.out.map(&operation, &[values])?;
        if count.is_none() {
            return Ok(results);
        }
        let target = self.operand(e.operands, 1)?.pointer()?;
        self.store_fields(
            target,
            &fields(to).zip(results).collect::<Vec<_>>(),
            to as u64,
        );
        Ok(Vec::new())
    }

    fn fail_assertion(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let mut inputs = Vec::new();
        for (index, argument) in self.operands(e.operands, 4)?.into_iter().enumerate() {
            match index {
                2 => inputs.push(argument.single()?),
                _ => inputs.extend(argument.pointer()?.registers()),
            }
        }
        Ok(self.out.emit(Action::FailAssertion, &inputs, 0))
    }
}

/// The built-in variable that a function reads, under its OpenCL C name or its SPIR-V name.
fn query(name: &str) -> Option<BuiltIn> {
    let spirv_name = name.strip_prefix("__spirv_BuiltIn");
    let matches = |&(opencl_name, built_in): &(&str, BuiltIn)| {
        name == opencl_name || spirv_name.is_some_and(|name| name == format!("{built_in:?}"))
    };
    QUERIES
        .into_iter()
        .find(matches)
        .map(|(_, built_in)| built_in)
}

fn conversion(name: &str) -> Option<Op> {
    let prefixes = [
        ("intel_convert_bfloat16", Op::ConvertFToBF16INTEL),
        ("__spirv_ConvertFToBF16INTEL", Op::ConvertFToBF16INTEL),
        ("__devicelib_ConvertFToBF16INTEL", Op::ConvertFToBF16INTEL),
        ("intel_convert_as_bfloat16", Op::ConvertBF16ToFINTEL),
        ("__spirv_ConvertBF16ToFINTEL", Op::ConvertBF16ToFINTEL),
        ("__devicelib_ConvertBF16ToFINTEL", Op::ConvertBF16ToFINTEL),
        ("__spirv_RoundFToTF32INTEL", Op::RoundFToTF32INTEL),
    ];
    let found = prefixes
        .into_iter()
        .find(|(prefix, _)| name.starts_with(prefix));
    found.map(|(_, op)| op)
}

/// The instruction of `OpenCL.std` for a function, by the type of its result.
fn math_function(name: &str, result: Option<Scalar>, signed: bool) -> Option<Cl> {
    if let Some(name) = name.strip_prefix("__spirv_ocl_") {
        // These have literal operands, which a call can't pass.
        let is_transfer = name.starts_with("vload") || name.starts_with("vstore");
        return OPENCL.get(name).copied().filter(|_| !is_transfer);
    }
    let prefix = match (result?, name) {
        (Scalar::Float(_), "min" | "max" | "clamp") => "f",
        (Scalar::Float(_), _) => "",
        (Scalar::Int(_), _) if signed => "s_",
        (Scalar::Int(_), _) => "u_",
    };
    let found = OPENCL
        .get(&format!("{prefix}{name}"))
        .or_else(|| OPENCL.get(name));
    found.copied().filter(|_| !name.starts_with("vload"))
}
