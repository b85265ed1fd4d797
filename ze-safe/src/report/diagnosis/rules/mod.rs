//! The table of rules. To add one, write its entry in the file for its kind of failure, with the
//! public report behind it, and a test in the file of the same name under `tests`.

mod bar;
mod build;
mod crash;
mod no_device;
mod reset;

pub(crate) use reset::MAYBE_CANCELLED;
pub(super) use reset::is_trouble;

use super::Evidence;
use crate::types::Diagnosis;

pub(super) fn all() -> impl Iterator<Item = &'static Rule> {
    let kinds = [
        no_device::RULES,
        bar::RULES,
        build::RULES,
        reset::RULES,
        crash::RULES,
    ];
    kinds.into_iter().flatten()
}

pub(super) struct Rule {
    pub name: &'static str,
    /// The public report or source behind it.
    pub source: &'static str,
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

/// With `?`, ends a check that doesn't fit.
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// Build numbers of Intel's driver, by release.
pub(crate) mod release {
    /// The first that makes small copies with the CPU on an Arc card.
    pub const R23_05: u32 = 25593;
    /// The first whose `zeDeviceGetStatus` reports a GPU reset.
    pub const R23_26: u32 = 26690;
    /// The first that has `zeCommandListHostSynchronize`.
    pub const R23_30: u32 = 26918;
    /// The first whose every hotfix copes with Linux 6.8.
    pub const R24_13: u32 = 29138;
    /// The first that knows Battlemage.
    pub const R24_31: u32 = 30508;
    /// The last that has Gen8 to Gen11, in packages of their own.
    pub const R24_35: u32 = 30872;
    /// The build, shortly before release 24.52, from which Intel's own SYCL runtime uses in-order
    /// lists.
    pub const R24_52_IN_ORDER: u32 = 32149;
    /// The first that destroys an immediate list without waiting for its whole engine.
    pub const R25_13: u32 = 33276;
    /// The first that detects a small BAR, and refuses such a card.
    pub const R25_18: u32 = 33578;
    /// The first that takes such a card again, under `i915`.
    pub const R25_27: u32 = 34303;
    /// The first that doesn't copy through a small BAR.
    pub const R25_44: u32 = 36015;
}
