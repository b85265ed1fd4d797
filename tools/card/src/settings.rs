//! The card's variables. Each process reads its own, so a test can stage a fault for one worker.

use std::env;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use crate::model::{A770, B580, Model};

const MIB: u64 = 1 << 20;

/// Linux's default for `CONFIG_DRM_I915_REQUEST_TIMEOUT`.
const REQUEST_TIMEOUT_MS: u64 = 20_000;

/// Linux takes seconds to notice a hang, which tests need not wait for.
const RESET_MS: u64 = 100;

#[derive(Debug)]
pub struct Settings {
    pub model: &'static Model,
    /// Whether the driver is release 22.43.
    pub is_old_driver: bool,
    /// Bytes of device memory.
    pub memory: u64,
    /// Bytes of the PCI window on device memory.
    pub bar: u64,
    /// Whether the kernel is new enough to tell the driver the size of that window.
    pub reports_bar: bool,
    /// The longest random pause before a kernel or blit.
    pub delay: Duration,
    pub seed: u64,
    /// Kernels that take a given time, by name, each with the launch from which it does.
    pub slow: Vec<((String, u64), Duration)>,
    /// The kernel that hangs, and at which of its launches, counted from 1.
    pub hang: Option<(String, u64)>,
    /// The time from a hang to the reset.
    pub reset_time: Duration,
    /// When i915 cancels a request. Zero means never.
    pub request_timeout: Duration,
    /// The name of a kernel log to use in place of the shared one.
    pub log: Option<String>,
    pub trace: bool,
}

pub fn settings() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(read);
    &SETTINGS
}

fn read() -> Settings {
    let card = text("ZE_CARD");
    let model = match card.as_deref() {
        Some("b580") => &B580,
        Some("a770" | "old") => &A770,
        other => stop!("ZE_CARD is {other:?}, and has to be b580, a770 or old"),
    };
    let mebibytes = |name| number::<u32>(name).map(|it| u64::from(it) * MIB);
    let milliseconds = |name, default| Duration::from_millis(number(name).unwrap_or(default));
    let memory = mebibytes("ZE_CARD_MEMORY_MIB").unwrap_or(model.memory);
    Settings {
        model,
        is_old_driver: card.as_deref() == Some("old"),
        memory,
        bar: mebibytes("ZE_CARD_BAR_MIB").unwrap_or(model.memory.next_power_of_two()),
        reports_bar: number("ZE_CARD_REPORT_BAR") != Some(0),
        delay: Duration::from_micros(number("ZE_CARD_DELAY_US").unwrap_or(0)),
        seed: number("ZE_CARD_SEED").unwrap_or(1),
        slow: slow_kernels("ZE_CARD_SLOW"),
        hang: text("ZE_CARD_HANG").map(|it| nth_launch("ZE_CARD_HANG", &it)),
        reset_time: milliseconds("ZE_CARD_RESET_MS", RESET_MS),
        request_timeout: milliseconds("ZE_CARD_REQUEST_TIMEOUT_MS", REQUEST_TIMEOUT_MS),
        log: text("ZE_CARD_LOG"),
        trace: number::<u8>("ZE_CARD_TRACE").is_some_and(|it| it != 0),
    }
}

/// Reads `KERNEL=MILLISECONDS,…`, where a kernel may be followed by `#LAUNCH`.
fn slow_kernels(variable: &str) -> Vec<((String, u64), Duration)> {
    let entry = |entry: &str| match entry.split_once('=') {
        Some((name, time)) => (
            nth_launch(variable, name),
            Duration::from_millis(parse(variable, time)),
        ),
        None => stop!("{variable} has {entry:?}, which is not KERNEL=MILLISECONDS"),
    };
    text(variable).map_or_else(Vec::new, |list| list.split(',').map(entry).collect())
}

/// Reads `KERNEL` or `KERNEL#LAUNCH`.
fn nth_launch(variable: &str, text: &str) -> (String, u64) {
    let (name, launch) = text.split_once('#').unwrap_or((text, "1"));
    (name.into(), parse(variable, launch))
}

fn text(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|it| !it.is_empty())
}

fn number<T: FromStr>(variable: &str) -> Option<T> {
    Some(parse(variable, &text(variable)?))
}

fn parse<T: FromStr>(variable: &str, text: &str) -> T {
    text.parse()
        .unwrap_or_else(|_| stop!("{variable} has {text:?}, where a whole number belongs"))
}
