//! `cargo xtask cubecl`: runs only what `cargo xtask test --all` adds to `cargo xtask test`.

use anyhow::Result;

use super::api;
use crate::report::Report;

pub fn run() -> Result<()> {
    let mut report = Report::new();
    steps(&mut report);
    report.finish()
}

pub fn steps(report: &mut Report) {
    crate::cubecl::steps(report);
    report.step("cubecl: api --all --check", || api::check(true));
}
