//! Rules for a card without Resizable BAR, on which the host can map only 256 MiB of device memory.

use super::release::{R23_05, R25_18, R25_27, R25_44};
use super::{Finding, Rule, certain, finding, likely, require};
use crate::report::diagnosis::Evidence;
use crate::report::diagnosis::evidence::Situation;
use crate::types::Bytes;

pub(super) const RULES: &[Rule] = &[
    Rule::new(
        "small-bar",
        "https://github.com/intel/compute-runtime/issues/847",
        copies_crash,
    )
    .avoided_by(&[
        ("NEOReadDebugKeys", "1"),
        ("ExperimentalCopyThroughLock", "0"),
    ]),
    Rule::new(
        "small-bar-refused",
        "https://github.com/intel/compute-runtime/issues/933",
        card_is_refused,
    ),
];

const FIRMWARE: &str = "turn on Resizable BAR and Above 4G Decoding in the firmware";
const NO_CPU_COPIES: &str = "NEOReadDebugKeys=1 ExperimentalCopyThroughLock=0";
const DRIVER_WARNINGS: [&str; 2] = [
    "WARNING: Small BAR detected for device ",
    "WARNING: Resizable BAR not detected for device ",
];
const KERNEL_WARNINGS: [&str; 2] = ["Using a reduced BAR size", "Small BAR device"];

/// The driver makes small copies with the CPU, through a mapping of device memory. Linux can't
/// provide that mapping outside the BAR, so the copy raises SIGBUS.
fn copies_crash(evidence: &Evidence<'_>) -> Option<Finding> {
    let is_prediction = matches!(evidence.situation, Situation::Start | Situation::Survey);
    require(is_prediction || evidence.killed_by("SIGBUS") && evidence.modules.is_empty())?;
    let card = small_bar(evidence)?;
    let (description, build) = (&card.description, evidence.driver_build());
    require(build.is_none_or(|build| build >= R23_05))?;
    if build.is_some_and(|build| build >= R25_44) {
        // These drivers avoid such copies if they detect the small BAR, and then print a warning.
        // They miss it if Linux is too old to report the BAR's size, which only a crash reveals.
        require(!is_prediction && !card.driver_warned)?;
        return likely(
            format!("{description}, and the driver copies through it"),
            format!("{FIRMWARE}, or set {NO_CPU_COPIES}"),
        );
    }
    require(!is_prediction || !card.is_refused_by(build))?;
    finding(
        is_prediction,
        format!("{description}, and drivers before 25.44 copy through it"),
        format!("{FIRMWARE}, or install driver 25.44 or later, or set {NO_CPU_COPIES}"),
    )
}

fn card_is_refused(evidence: &Evidence<'_>) -> Option<Finding> {
    require(matches!(
        evidence.situation,
        Situation::NoDevice(_) | Situation::Survey
    ))?;
    let card = small_bar(evidence)?;
    let (description, build) = (&card.description, evidence.driver_build());
    match card.module {
        Some("xe") if build.is_none_or(|build| build >= R25_18) => finding(
            build.is_some(),
            format!("{description}, and under `xe` the driver refuses to use such a card"),
            FIRMWARE,
        ),
        _ if card.is_refused_by(build) => certain(
            format!("{description}, and drivers 25.18 to 25.22 refuse to use such a card"),
            format!("{FIRMWARE}, or install driver 25.44 or later"),
        ),
        None if card.driver_warned => likely(description, FIRMWARE),
        _ => None,
    }
}

/// A card that has a small BAR.
struct SmallBarCard<'a> {
    description: String,
    module: Option<&'a str>,
    driver_warned: bool,
}

impl SmallBarCard<'_> {
    fn is_refused_by(&self, build: Option<u32>) -> bool {
        build.is_some_and(|build| build >= R25_18 && (build < R25_27 || self.module == Some("xe")))
    }
}

/// Finds a card with a small BAR, according to sysfs, the driver's output or the kernel log.
fn small_bar<'a>(evidence: &Evidence<'a>) -> Option<SmallBarCard<'a>> {
    let warned = DRIVER_WARNINGS.iter().find_map(|warning| {
        let mut words = evidence.printed(warning)?[warning.len()..].split_whitespace();
        words.next().filter(|address| evidence.concerns(address))
    });
    let memory = evidence.device.and_then(|device| device.memory.first());
    let memory = memory.map(|memory| memory.size);
    let gpu = evidence.gpus().find(|gpu| match gpu.bar {
        _ if warned == Some(&gpu.address) => true,
        Some(bar) => gpu.has_small_bar() || memory.is_some_and(|memory| bar < memory),
        // The log is the last resort, because its warning remains after the BAR has been resized.
        None => {
            let warns = |text: &str| KERNEL_WARNINGS.iter().any(|it| text.contains(it));
            gpu.discrete
                && evidence
                    .logged()
                    .any(|line| line.address == gpu.address && warns(&line.text))
        }
    });
    let address = gpu.map(|gpu| gpu.address.as_str()).or(warned)?;
    let size = match (gpu.and_then(|gpu| gpu.bar), memory) {
        (Some(bar), Some(memory)) => format!("{} for {} of memory", Bytes(bar), Bytes(memory)),
        (Some(bar), None) => format!("only {}", Bytes(bar)),
        (None, _) => "smaller than its memory".to_owned(),
    };
    Some(SmallBarCard {
        description: format!("the PCI BAR of the card at {address} is {size}"),
        module: gpu.and_then(|gpu| gpu.module.as_deref()),
        driver_warned: warned.is_some(),
    })
}
