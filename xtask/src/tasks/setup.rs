//! `cargo xtask setup`: installs the tools and unpacks the drivers that the tests need.

use anyhow::Result;

use crate::report::Report;
use crate::{drivers, tools};

pub fn run() -> Result<()> {
    let mut report = Report::new();
    steps(&mut report);
    report.finish()
}

pub fn steps(report: &mut Report) {
    report.step("install tools", || tools::install(tools::FOR_TESTS));
    report.step("unpack the old driver", || drivers::OLD.root());
    report.step("unpack the current driver", || drivers::CURRENT.root());
}
