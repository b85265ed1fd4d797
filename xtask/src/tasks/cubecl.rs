//! `cargo xtask cubecl`: runs only what `cargo xtask test --all` adds to `cargo xtask test`.

use anyhow::Result;

use crate::report::Report;

pub fn run() -> Result<()> {
    let mut report = Report::new();
    crate::cubecl::steps(&mut report);
    report.finish()
}
