//! Tests of how the library handles Intel's driver and Linux when work really runs.
//!
//! These tests need a virtual card: `cargo xtask with-card b580 cargo test --test card`. Each runs in
//! a process of its own, which has a card of its own.

mod backlogs;
mod batches;
mod copies;
mod exit;
mod launch_costs;
mod local_memory;
mod memory;
mod older_driver_paths;
mod ordering;
mod resets;
mod time_limit;
mod transfer_costs;
mod updates;

use std::env;

use ze_safe::Result;
use ze_workspace::{Gpu, Mode, alone, skip};

/// The module with the kernels `add`, `sum` and `add_through_table`.
const KERNELS: &str = "api/launch";

/// The validation layer refuses the flag with which a worker shares its pages on an older driver, so a
/// test of those turns it off.
const NO_VALIDATION: (&str, &str) = ("ZE_ENABLE_VALIDATION_LAYER", "0");

const BOTH_MODES: [Mode; 2] = [Mode::InProcess, Mode::Isolated];

/// The name of the virtual card, if there is one.
fn card() -> Option<String> {
    env::var("ZE_CARD").ok()
}

/// Runs a test in a process that has these variables. Returns all that the process printed.
fn on_card(variables: &[(&str, &str)], test: impl FnOnce() -> Result<()>) -> Option<String> {
    if card().is_none() {
        skip("it needs a virtual card");
        return None;
    }
    alone(variables, || test().unwrap())
}

/// Like [`on_card`], but runs the test twice: with the driver in that process, and then in a
/// worker.
fn in_both_modes(variables: &[(&str, &str)], test: impl Fn(&Gpu) -> Result<()>) {
    on_card(variables, || {
        BOTH_MODES
            .iter()
            .try_for_each(|&mode| test(&Gpu::new(mode)?))
    });
}
