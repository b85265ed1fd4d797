//! The virtual card's own tests. They use ioctls and raw Level Zero calls, and none of our library.
//!
//! Run them with `cargo xtask with-card b580 cargo test --test virtual_card`.

#![allow(unsafe_code, reason = "raw calls")]

mod drm;
mod level_zero;
mod page_faults;
mod staged;
mod strictness;

use std::{env, fs, thread};

use ze_workspace::{alone, skip};

const ALL: &[&str] = &["b580", "a770", "old"];
const XE: &[&str] = &["b580"];
const I915: &[&str] = &["a770", "old"];

fn is_one_of(cards: &[&str]) -> bool {
    env::var("ZE_CARD").is_ok_and(|card| cards.contains(&card.as_str()))
}

/// Whether the test runs on one of these cards. If not, it is said to be skipped.
fn needs(cards: &[&str]) -> bool {
    if !is_one_of(cards) {
        skip(&format!(
            "it needs `cargo xtask with-card {}`",
            cards.join("|")
        ));
    }
    is_one_of(cards)
}

/// Runs a test in a process that has these settings, and a kernel log of its own. Returns all that
/// the process printed.
fn on(cards: &[&str], settings: &[(&str, &str)], test: impl FnOnce()) -> Option<String> {
    needs(cards).then_some(())?;
    let thread = thread::current();
    let log = ("ZE_CARD_LOG", thread.name().unwrap());
    alone(&[settings, &[log]].concat(), test)
}

fn kernel_log() -> String {
    fs::read_to_string("/dev/kmsg").unwrap()
}

#[track_caller]
fn assert_logged(text: &str) {
    let log = kernel_log();
    assert!(
        log.contains(text),
        "no {text:?} in the kernel's log:\n{log}"
    );
}
