//! What only Intel's real drivers can show. `cargo xtask test` runs this on each of them.

mod builds;
mod heap;
mod overflow;
mod raw_call;

use ze_workspace::{skip, test_driver};

/// Whether the driver under test is one of these. If not, the test is said to be skipped.
fn on(drivers: &[&str]) -> bool {
    let found = drivers.contains(&test_driver().as_str());
    if !found {
        skip(&format!(
            "it needs `cargo xtask with-card {}`",
            drivers.join("|")
        ));
    }
    found
}
