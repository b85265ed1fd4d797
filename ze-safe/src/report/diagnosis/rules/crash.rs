//! Rules for worker crashes and hangs that the other files don't cover.

use super::{Finding, Rule, certain, likely, require};
use crate::report::diagnosis::Evidence;
use crate::types::Cause;

const BAD_PNEXT: &str = "https://github.com/beehive-lab/TornadoVM/issues/383";
const ABORT: &str =
    "https://github.com/intel/compute-runtime/blob/master/shared/source/helpers/debug_helpers.cpp";
const ENDLESS_WAIT: &str = "https://github.com/intel/compute-runtime/issues/904";
const OVERCOMMIT: &str = "https://github.com/oneapi-src/level-zero/issues/89";

pub(super) const RULES: &[Rule] = &[
    Rule::new("bad-pnext", BAD_PNEXT, bad_pnext),
    Rule::new("driver-abort", ABORT, abort),
    Rule::new("endless-kernel", ENDLESS_WAIT, endless_kernel),
    Rule::new("host-memory", OVERCOMMIT, host_memory),
];

/// Matches if the driver dereferenced a pointer with the value -1.
fn bad_pnext(evidence: &Evidence<'_>) -> Option<Finding> {
    let report = evidence.report()?;
    require(evidence.killed_by("SIGSEGV"))?;
    require(matches!(
        report.cause,
        Cause::Signal {
            address: Some(u64::MAX),
            ..
        }
    ))?;
    require(report.backtrace.first()?.library.starts_with("libze_"))?;
    likely(
        "a raw call passed -1 as a pointer, such as a `pNext` that older drivers never read",
        "zero every descriptor and set its `stype`, as `Default::default()` of `ze-sys` does",
    )
}

fn abort(evidence: &Evidence<'_>) -> Option<Finding> {
    const MARKER: &str = "Abort was called at ";
    require(evidence.killed_by("SIGABRT"))?;
    // The rule `gpu-page-fault` covers the abort that follows this message.
    require(evidence.printed("Segmentation fault from GPU").is_none())?;
    require(!super::installation::blames_compiler(evidence))?;
    let Some(text) = evidence.printed(MARKER) else {
        return abort_without_output(evidence);
    };
    let mut lines = text[MARKER.len()..].lines();
    let number = lines.next()?.strip_suffix(" line in file:")?;
    let file = lines.next()?.trim().rsplit('/').next()?;
    certain(
        format!("an internal assertion of the driver failed at {file}:{number}"),
        "try a newer driver, and search for that file and line at \
         https://github.com/intel/compute-runtime/issues",
    )
}

/// Matches if the driver called `abort`, and the report has none of its output, as in `ze exec`.
fn abort_without_output(evidence: &Evidence<'_>) -> Option<Finding> {
    let report = evidence.report()?;
    require(report.stdout.is_empty() && report.stderr.is_empty())?;
    require(evidence.lines_to_report().is_empty())?;
    let mut libraries = report.backtrace.iter().map(|it| &it.library);
    let caller = libraries.find(|it| !it.starts_with("libc.so"))?;
    require(caller.starts_with("libze_intel_gpu"))?;
    likely(
        "an internal assertion of the driver failed, or a kernel made a bad memory access",
        "if the driver printed \"Segmentation fault from GPU\", check the last kernels' indices; if \
         it printed a file and a line, search for them at \
         https://github.com/intel/compute-runtime/issues",
    )
}

fn endless_kernel(evidence: &Evidence<'_>) -> Option<Finding> {
    let report = evidence.report()?;
    require(matches!(report.cause, Cause::Hang { .. }))?;
    let call = report.call.as_deref().unwrap_or("Synchronize");
    require(call.ends_with("Synchronize") || call.ends_with("QueryStatus"))?;
    require(report.in_flight.iter().any(|it| !it.kernels.is_empty()))?;
    require(evidence.lines_to_report().is_empty())?;
    likely(
        "a kernel in flight never ends, or runs for longer than the watchdog's time-out",
        "check its loops and barriers; if it is only slow, raise the runtime's time-outs",
    )
}

fn host_memory(evidence: &Evidence<'_>) -> Option<Finding> {
    require(evidence.report()?.cause == Cause::OutOfMemory && evidence.modules.is_empty())?;
    likely(
        "buffers filled the host's memory, since a driver may grant more than the device has",
        "cap the context's memory, so that an allocation fails instead, or give the job more \
         host memory",
    )
}
