//! Recognises the imports that the driver's compiler supplies.

use std::collections::HashMap;
use std::sync::LazyLock;

use spirv::OpenclStd100Op;

/// No application is expected to define a name that starts with one of these.
const RESERVED_PREFIXES: [&str; 8] = [
    "__spirv_",
    "__builtin_",
    "llvm.",
    "spirv.llvm_",
    "intel_",
    // Most functions of SYCL's device library come from a module that has to be linked.
    "__devicelib_assert_fail",
    "__devicelib_exit",
    "__devicelib_default_work_group_",
];

/// The families of OpenCL C's own functions, other than those of `OpenCL.std`.
const OPENCL_PREFIXES: &str = "\
    get_global_ get_local_ get_group_id get_num_groups get_num_sub_groups get_enqueued_ get_work_dim \
    get_sub_group_ get_max_sub_group_size get_image_ sub_group_ work_group_ async_work_group_ atomic_ \
    atom_ convert_char convert_uchar convert_short convert_ushort convert_int convert_uint \
    convert_long convert_ulong convert_half convert_float convert_double vload vstore read_image \
    write_image dot_4x8packed_ dot_acc_sat";
const OPENCL_NAMES: &str = "\
    barrier mem_fence read_mem_fence write_mem_fence wait_group_events dot any all isnan isinf \
    isfinite isnormal signbit bit_reverse sigm named_barrier_init";

/// The functions of `OpenCL.std` under their names in OpenCL C, and whether each takes integers.
static STANDARD: LazyLock<HashMap<String, bool>> = LazyLock::new(|| {
    let mut functions = HashMap::new();
    for op in (0..256).filter_map(OpenclStd100Op::from_u32) {
        let name = format!("{op:?}");
        let plain = name.strip_prefix("s_").or(name.strip_prefix("u_"));
        // The specification numbers the float functions first.
        let takes_integers = op as u32 >= OpenclStd100Op::s_abs as u32;
        functions.insert(plain.unwrap_or(&name).to_owned(), takes_integers);
    }
    functions
});

pub(super) fn is_supplied(symbol: &str) -> bool {
    let (name, parameters) = demangle(symbol).unwrap_or((symbol, ""));
    if RESERVED_PREFIXES.iter().any(|it| name.starts_with(it)) || symbol == "global_barrier" {
        return true;
    }
    // OpenCL C's functions are always mangled, so a plain `min` is the application's own.
    let Some(first) = parameters.chars().next() else {
        return false;
    };
    // `f` is `float`, `d` is `double`, and `D` starts `half` or a vector.
    let is_standard = |&takes_integers: &bool| takes_integers || "fdD".contains(first);
    OPENCL_PREFIXES.split(' ').any(|it| name.starts_with(it))
        || OPENCL_NAMES.split(' ').any(|it| it == name)
        || STANDARD.get(name).is_some_and(is_standard)
}

/// Splits a mangled symbol into the function's name and the codes of its parameters' types.
fn demangle(symbol: &str) -> Option<(&str, &str)> {
    let rest = symbol.strip_prefix("_Z")?;
    let (length, rest) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}
