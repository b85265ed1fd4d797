//! The table of diagnosis rules.
//!
//! To add a rule, put it in the file for its kind of failure, with a link to the public report that
//! it is based on. Then add a test to the file of the same name in `../tests`.

mod bar;
mod build;
mod crash;
mod installation;
mod limits;
mod no_device;
mod reset;

pub(super) use build::UNSUPPORTED_EXTENSION;
#[cfg(feature = "compile")]
pub(crate) use build::double_in_source;
pub(crate) use limits::TOO_MUCH_LOCAL_MEMORY;
pub(crate) use reset::MAYBE_CANCELLED;
pub(super) use reset::reports_gpu_error;

use super::Evidence;
use crate::types::Diagnosis;

pub(super) fn all() -> impl Iterator<Item = &'static Rule> {
    let kinds = [
        installation::RULES,
        no_device::RULES,
        bar::RULES,
        build::RULES,
        limits::RULES,
        reset::RULES,
        crash::RULES,
    ];
    kinds.into_iter().flatten()
}

/// One known cause of failure, and how to recognise it.
pub(super) struct Rule {
    pub name: &'static str,
    /// The URL of the public report or source code that the rule is based on.
    pub source: &'static str,
    /// Returns a finding if the rule matches.
    check: fn(&Evidence<'_>) -> Option<Finding>,
    /// Driver settings that avoid the failure, and are safe on any device.
    pub workaround: &'static [(&'static str, &'static str)],
}

impl Rule {
    const fn new(
        name: &'static str,
        source: &'static str,
        check: fn(&Evidence<'_>) -> Option<Finding>,
    ) -> Self {
        Self {
            name,
            source,
            check,
            workaround: &[],
        }
    }

    const fn avoided_by(self, workaround: &'static [(&'static str, &'static str)]) -> Self {
        Self { workaround, ..self }
    }

    /// Returns the diagnosis if the rule matches, unless its workaround is already in effect.
    pub fn apply(&self, evidence: &Evidence<'_>) -> Option<Diagnosis> {
        require(self.workaround.is_empty() || !evidence.machine.has_all(self.workaround))?;
        let finding = (self.check)(evidence)?;
        Some(Diagnosis {
            rule: self.name.to_owned(),
            cause: finding.cause,
            certain: finding.certain,
            help: finding.help,
            source: self.source.to_owned(),
        })
    }
}

/// What a matching rule reports. `certain` is whether the evidence proves the cause.
struct Finding {
    certain: bool,
    cause: String,
    help: String,
}

fn finding(certain: bool, cause: impl Into<String>, help: impl Into<String>) -> Option<Finding> {
    Some(Finding {
        certain,
        cause: cause.into(),
        help: help.into(),
    })
}

fn certain(cause: impl Into<String>, help: impl Into<String>) -> Option<Finding> {
    finding(true, cause, help)
}

fn likely(cause: impl Into<String>, help: impl Into<String>) -> Option<Finding> {
    finding(false, cause, help)
}

/// Returns `None` if `condition` is false, so that `require(..)?` ends a check that doesn't match.
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// Build numbers of Intel's driver, by release.
pub(crate) mod release {
    /// The first release whose immediate lists on a copy engine can fill their command buffer.
    pub const R22_49: u32 = 25018;
    /// The first release that uses the CPU for small copies on an Arc card.
    pub const R23_05: u32 = 25593;
    /// The first release that closes the descriptor of an exported allocation when that is freed.
    pub const R23_17: u32 = 26241;
    /// The first release whose `zeDeviceGetStatus` reports a GPU reset, and whose commands can span
    /// several mappings of virtual memory.
    pub const R23_26: u32 = 26690;
    /// The first release that has `zeCommandListHostSynchronize`.
    pub const R23_30: u32 = 26918;
    /// The first release that works on Linux 6.8 without needing a hotfix.
    pub const R24_13: u32 = 29138;
    /// The first release that supports Battlemage.
    pub const R24_31: u32 = 30508;
    /// The last release that supports Gen8 to Gen11, which it does in separate legacy packages.
    pub const R24_35: u32 = 30872;
    /// The build, shortly before release 24.52, from which Intel's own SYCL runtime uses in-order
    /// lists.
    pub const R24_52_IN_ORDER: u32 = 32149;
    /// The first release that destroys an immediate list without waiting for its whole engine.
    pub const R25_13: u32 = 33276;
    /// The first release that detects a small BAR, and refuses to use such a card.
    pub const R25_18: u32 = 33578;
    /// The first release that accepts a card with a small BAR again, though only under `i915`.
    /// It is also the first that caches freed allocations.
    pub const R25_27: u32 = 34303;
    /// The first release that doesn't copy through a small BAR, provided that Linux reports the
    /// BAR's size.
    pub const R25_44: u32 = 36015;
    /// The first release that closes the descriptor of a dma-buf that it has imported.
    pub const R26_14: u32 = 37833;
    /// The first release that can export physical memory as a dma-buf.
    pub const R26_18: u32 = 38308;
}
