//! `ze doctor`.

use serde::Serialize;
use ze_safe::__private::Machine;
use ze_safe::{Device, DriverChoice, Error, Runtime};

use crate::checks::values::{self, TestDevice};
use crate::checks::{Check, Checklist, Status, libraries, machine, with_check_settings};
use crate::device::DeviceOption;
use crate::failure::Failure;
use crate::output::{ERROR, HEADING, Output, SUCCESS};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize)]
struct Report {
    version: &'static str,
    system: String,
    checks: Vec<Check>,
    usable: bool,
}

pub fn run(target: &DeviceOption, output: &mut Output) -> Result<(), Failure> {
    let built_in = target.driver()? == DriverChoice::Cpu;
    let this = Machine::this();
    let system = machine::describe(&this);
    output.text(format_args!(
        "{HEADING}ze {VERSION}{HEADING:#} on {system}\n"
    ))?;

    let runtime = with_check_settings(target.builder()?).spawn();
    let mut causes = runtime
        .as_ref()
        .err()
        .map(libraries::diagnoses)
        .unwrap_or_default();
    let mut list = Checklist::new(output);
    if !built_in {
        let libraries = libraries::all(&this, runtime.as_ref().ok(), &mut causes);
        for check in machine::all(&this, libraries, &mut causes) {
            list.add(check)?;
        }
    }
    let mut usable = false;
    match runtime {
        Ok(runtime) => {
            for (number, device) in target.all(&runtime)? {
                usable |= check_device(&runtime, number, &device, built_in, &mut list)?;
            }
        }
        Err(Error::NoDevice { detail, .. }) => {
            let mut check = Check::new("device", Status::Failed, format_args!("none: {detail}"));
            check.diagnoses = causes;
            list.add(check)?;
        }
        Err(error) => {
            list.add(Check::of("device", Err(error.into())))?;
        }
    }

    let checks = list.checks;
    let (style, verdict) = match (usable, built_in) {
        (true, false) => (SUCCESS, "a GPU is usable"),
        (true, true) => (
            SUCCESS,
            "the CPU device is usable; `--device gpu` checks the GPU",
        ),
        (false, _) => (ERROR, "no GPU is usable"),
    };
    output.text(format_args!("{style}{verdict}{style:#}\n"))?;
    output.json(&Report {
        version: VERSION,
        system,
        checks,
        usable,
    })?;
    usable.then_some(()).ok_or(Failure::Reported)
}

/// Copies, builds and launches on a device. Returns whether all of that works.
fn check_device(
    runtime: &Runtime,
    number: usize,
    device: &Device,
    built_in: bool,
    list: &mut Checklist<'_>,
) -> Result<bool, Failure> {
    let driver = device.driver();
    let driver = driver.properties();
    let (release, api) = (driver.release(), driver.api_version);
    let name = format!(
        "{number}: {} (driver {release}, Level Zero {api})",
        device.name()
    );
    if !built_in && !device.properties().kind.is_gpu() {
        list.add(Check::new(
            "device",
            Status::Skipped,
            format_args!("{name} is not a GPU"),
        ))?;
        return Ok(false);
    }
    let tested = runtime
        .recover()
        .and_then(|()| TestDevice::new(runtime, device));
    let tested = match tested {
        Ok(tested) => tested,
        Err(error) => return list.add(Check::of("device", Err(error.into()))),
    };
    list.add(Check::new("device", Status::Ok, name))?;
    let mut works = true;
    for (name, test) in values::BASIC {
        works &= list.add(tested.check(name, *test))?;
    }
    Ok(works)
}
