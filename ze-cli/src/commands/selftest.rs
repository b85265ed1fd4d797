//! `ze selftest`.

use serde::Serialize;

use crate::checks::speed::{self, Speed};
use crate::checks::values::{self, Bench};
use crate::checks::{Check, Checklist, impatient};
use crate::device::Target;
use crate::failure::Failure;
use crate::output::{BAD, GOOD, HEADING, Output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Report<'a> {
    device: &'a str,
    driver: String,
    checks: Vec<Check>,
    /// Only a device that computes the right values is measured.
    speed: Option<Speed>,
    passed: bool,
}

impl Args {
    pub fn run(&self, output: &mut Output) -> Result<(), Failure> {
        let runtime = impatient(self.target.builder()?).spawn()?;
        let device = self.target.pick(&runtime)?;
        let driver = device.driver().properties().release();
        output.text(format_args!(
            "{HEADING}{}{HEADING:#} (driver {driver})\n",
            device.name()
        ))?;

        let bench = Bench::new(&runtime, &device)?;
        let mut list = Checklist::new(output);
        let mut passed = true;
        for &(name, test) in values::BASIC.iter().chain(values::THOROUGH) {
            passed &= list.add(bench.check(name, test))?;
        }
        let checks = list.checks;
        let speed = passed.then(|| speed::measure(&bench)).transpose()?;
        match &speed {
            Some(speed) => output.text(format_args!("{speed}{GOOD}all checks passed{GOOD:#}\n"))?,
            None => output.text(format_args!(
                "{BAD}some checks failed{BAD:#}; `ze doctor` may say why\n"
            ))?,
        }
        output.json(&Report {
            device: device.name(),
            driver,
            checks,
            speed,
            passed,
        })?;
        passed.then_some(()).ok_or(Failure::Reported)
    }
}
