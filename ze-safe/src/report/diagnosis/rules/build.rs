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
const BUILT_INS: &str = "https://registry.khronos.org/OpenCL/specs/3.0-unified/html/OpenCL_Env.html#_built_in_variables";
const ODD_WIDTH: &str = "https://github.com/intel/llvm/issues/15082";
const TRANSLATOR: &str = "https://github.com/KhronosGroup/SPIRV-LLVM-Translator/blob/main/lib/SPIRV/libSPIRV/SPIRVError.h";
const MISMATCH: &str = "https://github.com/CHIP-SPV/chipStar/issues/1506";

pub(super) const RULES: &[Rule] = &[
    Rule::new("no-fp64", ENVIRONMENT, no_fp64),
    Rule::new("no-fp16", ENVIRONMENT, no_fp16),
    Rule::new("no-int64-atomics", ENVIRONMENT, no_int64_atomics),
    Rule::new(UNSUPPORTED_EXTENSION, TRANSLATOR, unsupported_extension),
    Rule::new("built-in-width", BUILT_INS, built_in_width),
    Rule::new("odd-width", ODD_WIDTH, odd_width),
    Rule::new("compiler-crash", COMPILER, compiler_crash),
    Rule::new("translator-exit", TRANSLATOR, translator_exit),
    Rule::new("compiler-mismatch", MISMATCH, compiler_mismatch),
];

pub(crate) const UNSUPPORTED_EXTENSION: &str = "unsupported-extension";

const INVALID_MODULE: &str = "Invalid SPIR-V module:";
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
    // A missing feature fails the whole module, so it doesn't explain the refusal of one kernel.
    require(evidence.kernel.is_none())?;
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
        "use `float`; a constant such as `1.5` is a `double` unless you compile for this device or \
         with `-cl-single-precision-constant`; one kernel that uses `double` fails the whole module",
    )
}

/// The rule `no-fp64`, for the log of an OpenCL C compiler whose device has no `double`.
#[cfg(feature = "compile")]
pub(crate) fn double_in_source(log: &str) -> Option<crate::types::Diagnosis> {
    let mut errors = log.lines().filter_map(|line| line.split_once("error: "));
    require(errors.any(|(_, it)| it.contains("cl_khr_fp64") || it.contains("type name 'double")))?;
    Some(crate::types::Diagnosis {
        rule: "no-fp64".into(),
        cause: "this device has no `double`, which the source uses".into(),
        certain: true,
        help: "use `float`, or put that code under `#ifdef cl_khr_fp64`".into(),
        source: ENVIRONMENT.into(),
    })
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

fn unsupported_extension(evidence: &Evidence<'_>) -> Option<Finding> {
    let markers = ["uses unknown extension '", "module uses extension '"];
    let text = markers.iter().find_map(|it| evidence.printed(it))?;
    let name = text.split('\'').nth(1)?;
    certain(
        format!("the module uses the extension {name}, which this driver doesn't support"),
        format!(
            "compile it without that extension, as with `llvm-spirv --spirv-ext=-{name}`, or install a newer driver"
        ),
    )
}

/// Whether the worker died of its own fault, as opposed to exiting, hanging or being killed.
fn faulted(evidence: &Evidence<'_>) -> bool {
    let signals = [
        "SIGSEGV", "SIGABRT", "SIGILL", "SIGBUS", "SIGFPE", "SIGTRAP",
    ];
    signals.iter().any(|it| evidence.killed_by(it))
        || evidence
            .report()
            .is_some_and(|it| it.cause == Cause::StackOverflow)
}

/// Whether the compiler crashed, as opposed to rejecting the module.
fn compiler_crashed(evidence: &Evidence<'_>) -> bool {
    let frames = evidence.report().map_or(&[][..], |it| &it.backtrace);
    let is_in_compiler = frames.iter().any(|it| it.library.starts_with("libigc."));
    unsupported_extension(evidence).is_none()
        && (evidence.printed(INTERNAL_ERROR).is_some() || faulted(evidence) && is_in_compiler)
}

fn built_in_width(evidence: &Evidence<'_>) -> Option<Finding> {
    require(compiler_crashed(evidence) || faulted(evidence))?;
    let mut modules = evidence.modules.iter();
    let name = modules.find_map(|it| it.requirements().wrong_width_built_ins.first())?;
    likely(
        format!(
            "the built-in {name} has integers of the wrong width, which crash Intel's compiler"
        ),
        "declare global and local ids and sizes with 64 bits, and those of sub-groups with 32",
    )
}

fn odd_width(evidence: &Evidence<'_>) -> Option<Finding> {
    require(compiler_crashed(evidence) || faulted(evidence))?;
    let mut modules = evidence.modules.iter();
    let width = modules.find_map(|it| it.requirements().odd_int_widths.first())?;
    likely(
        format!("the module has {width}-bit integers, and odd widths crash Intel's compiler"),
        "keep integers to 8, 16, 32 or 64 bits; an optimiser can narrow them, so try `-O1` or `-O0`",
    )
}

fn compiler_crash(evidence: &Evidence<'_>) -> Option<Finding> {
    require(compiler_crashed(evidence))?;
    require(odd_width(evidence).or(built_in_width(evidence)).is_none())?;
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
    require(unsupported_extension(evidence).is_none())?;
    let help =
        "check the module with `spirv-val`, and compile it for an older SPIR-V with no extensions";
    match evidence
        .printed(INVALID_MODULE)
        .and_then(|it| it.lines().next())
    {
        Some(line) => {
            let reason = line[INVALID_MODULE.len()..].trim();
            certain(
                format!("the driver's SPIR-V reader refused the module: {reason}"),
                help,
            )
        }
        // Older drivers give no reason.
        None => {
            let mut cause =
                "the driver's SPIR-V reader called `exit`, as it does on input that it \
                             doesn't support"
                    .to_owned();
            let extensions = evidence.modules.iter().flat_map(|it| it.extensions());
            let extensions = Vec::from_iter(extensions.map(String::as_str)).join(", ");
            if !extensions.is_empty() {
                cause += &format!("; the module uses {extensions}");
            }
            likely(cause, help)
        }
    }
}

fn compiler_mismatch(evidence: &Evidence<'_>) -> Option<Finding> {
    require(!evidence.is_cpu_device && evidence.killed_by("SIGSEGV"))?;
    require(evidence.report()?.call.as_deref()? == "zeModuleGetKernelNames")?;
    likely(
        "the graphics compiler, libigc, is newer than the driver that reads its output",
        "install both from one release",
    )
}
