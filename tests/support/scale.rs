//! How much a randomised test does, and from which seed.

use std::env;

/// `full` if `ZE_STRESS=full`, and otherwise `quick`.
pub fn scaled(quick: usize, full: usize) -> usize {
    match env::var("ZE_STRESS").as_deref() {
        Err(_) | Ok("") => quick,
        Ok("full") => full,
        Ok(other) => panic!("ZE_STRESS is {other:?}, and can only be \"full\""),
    }
}

/// The value of `ZE_TEST_SEED`, or 1.
pub fn seed() -> u64 {
    setting("ZE_TEST_SEED").unwrap_or(1)
}

/// The number in a variable, if that is set.
pub fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let refuse = |_| panic!("{name} is {text:?}, which is not a number");
    Some(text.parse().unwrap_or_else(refuse))
}
