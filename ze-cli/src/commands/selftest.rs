//! `ze selftest`.

use serde::Serialize;

use crate::checks::speed::{self, Speed};
use crate::checks::values::{self, TestDevice};
use crate::checks::{Check, Checklist, with_check_settings};
use crate::device::DeviceOption;
use crate::failure::Failure;
use crate::output::{ERROR, HEADING, Output, SUCCESS};

#[derive(Serialize)]
struct Report<'a> {
    device: &'a str,
    driver: String,
    checks: Vec<Check>,
    /// Only a device that computes the right values is measured.
    speed: Option<Speed>,
    passed: bool,
}

pub fn run(target: &DeviceOption, output: &mut Output) -> Result<(), Failure> {
    let runtime = with_check_settings(target.builder()?).spawn()?;
    let device = target.pick(&runtime)?;
    let driver = device.driver().properties().release();
    output.text(format_args!(
        "{HEADING}{}{HEADING:#} (driver {driver})\n",
        device.name()
    ))?;

    let tested = TestDevice::new(&runtime, &device)?;
    let mut list = Checklist::new(output);
    let mut passed = true;
    for &(name, test) in values::BASIC.iter().chain(values::THOROUGH) {
        passed &= list.add(tested.check(name, test))?;
    }
    let checks = list.checks;
    let speed = passed.then(|| speed::measure(&tested)).transpose()?;
    match &speed {
        Some(speed) => output.text(format_args!(
            "{speed}{SUCCESS}all checks passed{SUCCESS:#}\n"
        ))?,
        None => output.text(format_args!(
            "{ERROR}some checks failed{ERROR:#}; `ze doctor` may say why\n"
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
