//! Rules for hangs and faults of the GPU itself. Linux resets the GPU, and often only the kernel
//! log says why.

use std::time::Duration;

use super::{Finding, Rule, certain, finding, likely, require};
use crate::report::diagnosis::evidence::Situation;
use crate::report::diagnosis::{Evidence, LogLine};
use crate::types::Cause;

const HIDDEN_HANG: &str = "https://github.com/intel/intel-extension-for-pytorch/issues/359";
const TIME_LIMIT: &str = "https://github.com/intel/compute-runtime/issues/904";
const XE: &str = "https://github.com/torvalds/linux/tree/master/drivers/gpu/drm/xe";
const I915_START: &str =
    "https://github.com/torvalds/linux/blob/master/drivers/gpu/drm/i915/i915_gem.c";
const FAULT: &str = "https://github.com/intel/compute-runtime/blob/master/shared/source/os_interface/linux/drm_neo.cpp";

pub(super) const RULES: &[Rule] = &[
    Rule::new("gpu-failed-to-start", I915_START, failed_to_start),
    Rule::new("gpu-wedged", XE, wedged),
    Rule::new("gpu-page-fault", FAULT, page_fault),
    Rule::new("i915-time-limit", TIME_LIMIT, cancelled),
    Rule::new("gpu-hang", HIDDEN_HANG, hang),
    Rule::new("unexplained-reset", HIDDEN_HANG, unexplained),
];

/// How `xe` reports a page fault. The case of "CAT" depends on the release.
const BAD_ACCESSES: [&str; 3] = [
    "Engine memory CAT error",
    "Engine memory cat error",
    "Fault response: Unsuccessful",
];
/// Linux resets the engine after a page fault. A reset this close to a fault belongs to it.
const FAULT_TO_RESET: Duration = Duration::from_secs(10);
const FAILED_START: &str = "Failed to initialize GPU, declaring it wedged";
const CANCELLATION: &str = "Fence expiration time out";
/// How the detail of a lost device starts if the backend declared it lost because work may have
/// exceeded i915's time limit.
pub(crate) const MAYBE_CANCELLED: &str = "work was not seen to finish";
const HANGS: [&str; 4] = [
    "GPU HANG: ecode",
    "context reset due to GPU hang",
    "Engine reset: engine_class=",
    "Timedout job:",
];

const SHORTER_KERNELS: &str =
    "look for a loop that never ends or a bad pointer, and split launches that take seconds";

fn reports_hang(line: &str) -> bool {
    let engine_reset = line.split_once("Resetting ");
    HANGS.iter().any(|text| line.contains(text))
        || engine_reset.is_some_and(|(_, rest)| rest.split(' ').nth(1) == Some("for"))
}

fn reports_bad_access(line: &str) -> bool {
    // A prefetch from an unmapped address is harmless.
    BAD_ACCESSES.iter().any(|text| line.contains(text)) && !line.contains("Prefetch Fault")
}

/// Whether a log line says that the GPU is "wedged", Linux's term for unusable after a failed
/// reset.
fn reports_wedged(line: &str) -> bool {
    // The kernel also logs "device wedged, but recovered through reset".
    line.contains("wedged") && !line.contains("wedged, but") && !line.contains(FAILED_START)
        || line.contains("Failed to reset chip")
}

/// Whether a line of the kernel's log belongs in a report.
pub(crate) fn reports_gpu_error(line: &str) -> bool {
    reports_hang(line)
        || reports_bad_access(line)
        || line.contains(FAILED_START)
        || line.contains(CANCELLATION)
        || reports_wedged(line)
}

/// The lines that may explain why a GPU is disabled.
fn lines_since_disabled<'a>(evidence: &Evidence<'a>) -> Vec<&'a LogLine> {
    match evidence.situation {
        // Such a GPU stays unusable, so the age of the line doesn't matter.
        Situation::NoDevice(_) => evidence.logged().collect(),
        _ => evidence.recently_logged(),
    }
}

fn failed_to_start(evidence: &Evidence<'_>) -> Option<Finding> {
    let lines = lines_since_disabled(evidence);
    let line = lines
        .iter()
        .rfind(|line| line.text.contains(FAILED_START))?;
    likely(
        format!(
            "i915 could not start the GPU at {}, and disabled it",
            line.address
        ),
        "install the current GPU firmware (`linux-firmware`, or Debian's `firmware-intel-graphics`) \
         and restart; the lines before that message in `sudo dmesg` give the reason",
    )
}

fn wedged(evidence: &Evidence<'_>) -> Option<Finding> {
    let lines = lines_since_disabled(evidence);
    let line = lines.iter().rfind(|line| reports_wedged(&line.text))?;
    likely(
        format!(
            "Linux disabled the GPU at {} after a reset failed",
            line.address
        ),
        "restart the machine; if it happens again, install a newer kernel and GPU firmware",
    )
}

fn page_fault(evidence: &Evidence<'_>) -> Option<Finding> {
    const HELP: &str = "run the job with ZE_SAFE_DRIVER=cpu, which names the kernel and the access";
    const MARKER: &str = "Segmentation fault from GPU at ";
    if let Some(text) = evidence.printed(MARKER) {
        let address = text[MARKER.len()..].split([',', '\n']).next()?;
        let cause = format!("a kernel touched {address}, which is in none of its buffers");
        return certain(cause, HELP);
    }
    let lines = evidence.recently_logged();
    let line = lines.iter().find(|line| reports_bad_access(&line.text))?;
    let cause = format!(
        "a kernel on the GPU at {} made a bad memory access",
        line.address
    );
    finding(evidence.report().is_none(), cause, HELP)
}

/// Whether the backend declared the device lost because of i915's time limit.
fn is_overdue(evidence: &Evidence<'_>) -> bool {
    let cause = evidence.report().map(|report| &report.cause);
    matches!(cause, Some(Cause::DeviceLost { detail }) if detail.starts_with(MAYBE_CANCELLED))
}

fn cancelled(evidence: &Evidence<'_>) -> Option<Finding> {
    let lines = evidence.recently_logged();
    let logged = lines.iter().any(|line| line.text.contains(CANCELLATION));
    require(logged || is_overdue(evidence))?;
    // Certainty needs both signs: the log can't show that the cancelled work was ours, and the
    // elapsed time can't show that i915 cancelled it.
    finding(
        logged && (is_overdue(evidence) || evidence.report().is_none()),
        "i915 cancelled work that was still unfinished at its time limit, which is 20 seconds from \
         submission by default",
        "split launches and recorded lists that take that long, or add `i915.request_timeout_ms=0` \
         to the kernel's command line",
    )
}

fn hang(evidence: &Evidence<'_>) -> Option<Finding> {
    // A page fault also ends in a reset, and its own rule is more specific.
    require(evidence.report().is_none() || page_fault(evidence).is_none())?;
    let lines = evidence.recently_logged();
    let faults = Vec::from_iter(lines.iter().filter(|it| reports_bad_access(&it.text)));
    let follows_fault = |line: &LogLine| {
        let mut faults = faults.iter().filter(|it| it.address == line.address);
        faults.any(|it| it.age.abs_diff(line.age) <= FAULT_TO_RESET)
    };
    let line = lines
        .iter()
        .rfind(|line| reports_hang(&line.text) && !follows_fault(line))?;
    let cause = format!("the GPU at {} hung, and the kernel reset it", line.address);
    match evidence.report() {
        // The log can't show that the work which hung was ours.
        Some(_) => likely(cause, SHORTER_KERNELS),
        None => certain(
            format!("{cause}, {} minutes ago", line.age.as_secs() / 60),
            format!("if that was your program, {SHORTER_KERNELS}"),
        ),
    }
}

fn unexplained(evidence: &Evidence<'_>) -> Option<Finding> {
    require(matches!(evidence.report()?.cause, Cause::DeviceLost { .. }))?;
    require(!evidence.is_cpu_device && evidence.machine.kernel_log().is_none())?;
    require(page_fault(evidence).is_none() && !is_overdue(evidence))?;
    likely(
        "the GPU hung, and the kernel reset it; `sudo dmesg` would show that",
        SHORTER_KERNELS,
    )
}
