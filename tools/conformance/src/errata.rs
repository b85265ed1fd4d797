//! Mistakes in piglit's own tests or in their translation, and how the runner corrects them.
//!
//! GPUs pass these tests because they check no bounds, and because piglit's runner accepts any number
//! where it expects a NaN or an infinity. Our runner compares those values too.

use std::path::Path;

#[derive(Clone, Copy)]
pub enum Erratum {
    /// A kernel runs past the end of a buffer, so the buffers get spare room.
    Overrun,
    /// All the work items race on one local variable, so each gets a group to itself.
    Race,
    /// The file expects `wrong` in a place where the standard gives `right`, which is accepted too.
    Value {
        wrong: &'static str,
        right: &'static str,
    },
    /// Wherever the file expects this value, its SPIR-V gives an undefined one, so any is accepted.
    Undefined(&'static str),
}

const fn value(wrong: &'static str, right: &'static str) -> Erratum {
    Erratum::Value { wrong, right }
}

/// Each entry has a prefix, a suffix, and the correction for the files whose names have both.
const ERRATA: &[(&str, &str, Erratum)] = &[
    // The kernels for vectors of three copy eight elements from a buffer of seven.
    ("vload-", "-local.cl", Erratum::Overrun),
    ("vload-", "-private.cl", Erratum::Overrun),
    ("vload_half-", "-local.cl", Erratum::Overrun),
    ("vload_half-", "-private.cl", Erratum::Overrun),
    // Grids that are larger than the buffers.
    ("bswap.cl", "", Erratum::Overrun),
    ("clz-optimizations.cl", "", Erratum::Overrun),
    // Outputs that are smaller than the type which the kernel writes.
    ("constant-load.cl", "", Erratum::Overrun),
    ("pyrit-wpa-psk.cl", "", Erratum::Overrun),
    ("builtin-float-fract-", "", Erratum::Race),
    ("builtin-float-frexp-", "", Erratum::Race),
    ("builtin-float-lgamma_r-", "", Erratum::Race),
    ("builtin-float-modf-", "", Erratum::Race),
    ("builtin-float-remquo-", "", Erratum::Race),
    ("builtin-float-sincos-", "", Erratum::Race),
    // copysign(-4, NaN)
    ("builtin-float-copysign-", "", value("nan", "4")),
    // fmod(3, ∞)
    ("builtin-float-fmod-", "", value("nan", "3")),
    // The poles at zero.
    ("builtin-float-lgamma", "", value("nan", "inf")),
    ("builtin-float-tgamma-", "", value("nan", "inf")),
    // pow(2³¹, -∞)
    ("builtin-float-pow-", "", value("inf", "0")),
    // Division by zero.
    ("fdiv-modifiers-", "", value("nan", "inf")),
    // -cl-denorms-are-zero allows a device to flush this sum, but does not require that.
    ("amdgcn-f32-inline-", "", value("0", "0x1p-143")),
    // OpenCL C gives zero for the offset in dimensions -1 and 3. llvm-spirv 15 translates that into
    // a vector index with no bounds check.
    ("global-offset.cl", "", Erratum::Undefined("0")),
];

pub fn of(path: &Path) -> Vec<Erratum> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let matching = ERRATA
        .iter()
        .filter(|(start, end, _)| name.starts_with(start) && name.ends_with(end));
    matching.map(|&(_, _, erratum)| erratum).collect()
}
