//! Rules for modules that need a feature which the device lacks, and for compiler crashes.

use ze_spirv::Requirements;

use super::{Finding, Rule, certain, finding, likely, require};
use crate::report::diagnosis::Evidence;
use crate::report::diagnosis::evidence::Situation;
use crate::types::Cause;
use crate::types::info::ModuleProperties;

const COMPILER: &str = "https://github.com/intel/intel-graphics-compiler/issues";
const ENVIRONMENT: &str =
    "https://github.com/oneapi-src/level-zero-spec/blob/master/scripts/core/SPIRV.rst";
const ODD_WIDTH: &str = "https://github.com/intel/llvm/issues/15082";
const TRANSLATOR: &str = "https://github.com/KhronosGroup/SPIRV-LLVM-Translator/blob/main/lib/SPIRV/libSPIRV/SPIRVError.h";
const MISMATCH: &str = "https://github.com/CHIP-SPV/chipStar/issues/1506";

pub(super) const RULES: &[Rule] = &[
    Rule::new("no-fp64", ENVIRONMENT, no_fp64),
    Rule::new("no-fp16", ENVIRONMENT, no_fp16),
    Rule::new("no-int64-atomics", ENVIRONMENT, no_int64_atomics),
    Rule::new("odd-width", ODD_WIDTH, odd_width),
    Rule::new("compiler-crash", COMPILER, compiler_crash),
    Rule::new("translator-exit", TRANSLATOR, translator_exit),
    Rule::new("compiler-mismatch", MISMATCH, compiler_mismatch),
];

const INTERNAL_ERROR: &str = "IGC: Internal Compiler Error:";
/// The maximum number of kernels that a message names.
const MAX_NAMED_KERNELS: usize = 5;

/// Returns `Some` if a build failed, and a module needs a feature that the device doesn't have.
fn lacks(
    evidence: &Evidence<'_>,
    needs: fn(&Requirements) -> bool,
    has: fn(&ModuleProperties) -> bool,
) -> Option<()> {
    require(matches!(evidence.situation, Situation::BuildFailure(_)))?;
    require(!has(&evidence.device?.module))?;
    require(evidence.modules.iter().any(|it| needs(it.requirements())))
}

fn no_fp64(evidence: &Evidence<'_>) -> Option<Finding> {
    lacks(evidence, |module| module.fp64, |device| device.fp64)?;
    let kernels = evidence.modules.iter().flat_map(|module| module.kernels());
    let users = kernels.filter(|kernel| kernel.uses_fp64);
    let names: Vec<_> = users.take(MAX_NAMED_KERNELS).map(|it| &*it.name).collect();
    let user = match *names {
        [] => "the module".to_owned(),
        _ => format!("`{}`", names.join("`, `")),
    };
    finding(
        evidence.printed("Double type is not supported").is_some(),
        format!("this device has no `double`, which is used by {user}"),
        "use `float`, and write constants as `1.5f`; one kernel that uses `double` makes the \
         whole module fail to build",
    )
}

fn no_fp16(evidence: &Evidence<'_>) -> Option<Finding> {
    lacks(evidence, |module| module.fp16, |device| device.fp16)?;
    likely(
        "this device has no `half`, which the module computes with",
        "compute in `float`, and convert with `vload_half` and `vstore_half`",
    )
}

fn no_int64_atomics(evidence: &Evidence<'_>) -> Option<Finding> {
    lacks(evidence, |it| it.int64_atomics, |it| it.int64_atomics)?;
    likely(
        "this device has no 64-bit atomics, which the module uses",
        "use atomics on 32-bit integers",
    )
}

/// Whether the compiler crashed, as opposed to rejecting the module with an ordinary error.
fn compiler_crashed(evidence: &Evidence<'_>) -> bool {
    let frames = evidence.report().map_or(&[][..], |it| &it.backtrace);
    let hung = matches!(evidence.report(), Some(it) if matches!(it.cause, Cause::Hang { .. }));
    evidence.printed(INTERNAL_ERROR).is_some()
        || !hung && frames.iter().any(|it| it.library.starts_with("libigc."))
}

fn odd_width(evidence: &Evidence<'_>) -> Option<Finding> {
    let signal = ["SIGSEGV", "SIGABRT", "SIGILL", "SIGBUS", "SIGFPE"];
    require(compiler_crashed(evidence) || signal.iter().any(|it| evidence.killed_by(it)))?;
    let mut modules = evidence.modules.iter();
    let width = modules.find_map(|it| it.requirements().odd_int_widths.first())?;
    likely(
        format!("the module has {width}-bit integers, and odd widths crash Intel's compiler"),
        "keep integers to 8, 16, 32 or 64 bits; an optimiser can narrow them, so try `-O1` or `-O0`",
    )
}

fn compiler_crash(evidence: &Evidence<'_>) -> Option<Finding> {
    require(compiler_crashed(evidence) && odd_width(evidence).is_none())?;
    certain(
        "Intel's graphics compiler crashed on this module",
        format!(
            "check it with `spirv-val`, try the flag `-ze-opt-disable` or a newer driver, and \
             report it at {COMPILER}"
        ),
    )
}

fn translator_exit(evidence: &Evidence<'_>) -> Option<Finding> {
    require(!evidence.is_cpu_device && !evidence.modules.is_empty())?;
    require(matches!(evidence.report()?.cause, Cause::Exit { .. }))?;
    likely(
        "the driver's SPIR-V reader called `exit`, as it does on input that it doesn't support",
        "check the module with `spirv-val`, and compile it for an older SPIR-V with no extensions",
    )
}

fn compiler_mismatch(evidence: &Evidence<'_>) -> Option<Finding> {
    require(!evidence.is_cpu_device && evidence.killed_by("SIGSEGV"))?;
    require(evidence.report()?.call.as_deref()? == "zeModuleGetKernelNames")?;
    likely(
        "the graphics compiler, libigc, is newer than the driver that reads its output",
        "install both from one release",
    )
}
