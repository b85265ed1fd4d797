//! A card without Resizable BAR shows the host only 256 MiB of its memory.

use super::release::{R23_05, R25_18, R25_27, R25_44};
use super::{Finding, Rule, certain, finding, likely, require};
use crate::report::diagnosis::Evidence;
use crate::report::diagnosis::evidence::Occasion;
use crate::types::Bytes;

pub(super) const RULES: &[Rule] = &[
    Rule::new(
        "small-bar",
        "https://github.com/intel/compute-runtime/issues/847",
        crashes_copies,
    )
    .avoided_by(&[
        ("NEOReadDebugKeys", "1"),
        ("ExperimentalCopyThroughLock", "0"),
    ]),
    Rule::new(
        "small-bar-refused",
        "https://github.com/intel/compute-runtime/issues/933",
        hides_the_card,
    ),
];

const FIRMWARE: &str = "turn on Resizable BAR and Above 4G Decoding in the firmware";
const DRIVER_WARNINGS: [&str; 2] = [
    "WARNING: Small BAR detected for device ",
    "WARNING: Resizable BAR not detected for device ",
];
const KERNEL_WARNINGS: [&str; 2] = ["Using a reduced BAR size", "Small BAR device"];

/// The driver makes small copies with the CPU, through a mapping that the kernel can't provide.
fn crashes_copies(evidence: &Evidence<'_>) -> Option<Finding> {
    let foreseen = matches!(evidence.occasion, Occasion::Start | Occasion::Survey);
    require(foreseen || evidence.died_of("SIGBUS") && evidence.modules.is_empty())?;
    let card = small_bar(evidence)?;
    let build = evidence.driver_build();
    require(build.is_none_or(|build| build >= R23_05))?;
    let variables = "set NEOReadDebugKeys=1 ExperimentalCopyThroughLock=0";
    // From 25.44 on, the driver avoids these copies and prints a warning, but only if Linux tells it
    // the size of the BAR. Older versions of i915 don't.
    if build.is_some_and(|build| build >= R25_44) {
        require(!foreseen && !card.driver_warned)?;
        let cause = format!("{}, and the driver copies through it", card.state);
        return likely(cause, format!("{FIRMWARE}, or {variables}"));
    }
    require(!foreseen || !card.is_refused_by(build))?;
    finding(
        foreseen,
        format!("{}, and drivers before 25.44 copy through it", card.state),
        format!("{FIRMWARE}, or install driver 25.44 or later, or {variables}"),
    )
}

fn hides_the_card(evidence: &Evidence<'_>) -> Option<Finding> {
    require(matches!(
        evidence.occasion,
        Occasion::NoDevice(_) | Occasion::Survey
    ))?;
    let card = small_bar(evidence)?;
    let build = evidence.driver_build();
    match card.module {
        Some("xe") if build.is_none_or(|build| build >= R25_18) => finding(
            build.is_some(),
            format!("{}, and under `xe` the driver refuses that", card.state),
            FIRMWARE,
        ),
        _ if card.is_refused_by(build) => certain(
            format!("{}, and drivers 25.18 to 25.22 refuse that", card.state),
            format!("{FIRMWARE}, or install driver 25.44 or later"),
        ),
        None if card.driver_warned => likely(card.state, FIRMWARE),
        _ => None,
    }
}

struct Card<'a> {
    state: String,
    module: Option<&'a str>,
    driver_warned: bool,
}

impl Card<'_> {
    fn is_refused_by(&self, build: Option<u32>) -> bool {
        build.is_some_and(|build| build >= R25_18 && (build < R25_27 || self.module == Some("xe")))
    }
}

/// A card with a small BAR, by the word of sysfs, the driver or the kernel's log.
fn small_bar<'a>(evidence: &Evidence<'a>) -> Option<Card<'a>> {
    let warned = DRIVER_WARNINGS.iter().find_map(|warning| {
        let mut words = evidence.printed(warning)?[warning.len()..].split_whitespace();
        words.next().filter(|address| evidence.concerns(address))
    });
    let memory = evidence.device.and_then(|device| device.memory.first());
    let memory = memory.map(|memory| memory.size);
    let gpu = evidence.gpus().find(|gpu| match gpu.bar {
        _ if warned == Some(&gpu.address) => true,
        Some(bar) => gpu.has_small_bar() || memory.is_some_and(|memory| bar < memory),
        // The log comes last: it keeps its line after the BAR has been resized.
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
    Some(Card {
        state: format!("the PCI BAR of the card at {address} is {size}"),
        module: gpu.and_then(|gpu| gpu.module.as_deref()),
        driver_warned: warned.is_some(),
    })
}
