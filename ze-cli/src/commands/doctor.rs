//! `ze doctor`.

use serde::Serialize;
use ze_safe::tools::Machine;
use ze_safe::{Device, DriverChoice, Error, Runtime};

use crate::checks::values::{self, Bench};
use crate::checks::{Check, Checklist, Status, impatient, machine};
use crate::device::Target;
use crate::failure::Failure;
use crate::output::{BAD, GOOD, HEADING, Output};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    system: String,
    checks: Vec<Check>,
    usable: bool,
}

impl Args {
    pub fn run(&self, output: &mut Output) -> Result<(), Failure> {
        let built_in = self.target.driver()? == DriverChoice::Cpu;
        let this = Machine::this();
        let system = machine::describe(&this);
        output.text(format_args!(
            "{HEADING}ze {VERSION}{HEADING:#} on {system}\n"
        ))?;

        let runtime = impatient(self.target.builder()?).spawn();
        let mut causes = match &runtime {
            Err(Error::NoDevice { diagnoses, .. }) => diagnoses.clone(),
            _ => Vec::new(),
        };
        let mut list = Checklist::new(output);
        if !built_in {
            for check in machine::all(&this, &mut causes) {
                list.add(check)?;
            }
        }
        let mut usable = false;
        match runtime {
            Ok(runtime) => {
                for (number, device) in self.target.all(&runtime)? {
                    usable |= exercise(&runtime, number, &device, built_in, &mut list)?;
                }
            }
            Err(Error::NoDevice { detail, .. }) => {
                let mut check =
                    Check::new("device", Status::Failed, format_args!("none: {detail}"));
                check.diagnoses = causes;
                list.add(check)?;
            }
            Err(error) => {
                list.add(Check::of("device", Err(error.into())))?;
            }
        }

        let checks = list.checks;
        let (style, verdict) = match (usable, built_in) {
            (true, false) => (GOOD, "a GPU is usable"),
            (true, true) => (
                GOOD,
                "the CPU device is usable; `--device gpu` checks the GPU",
            ),
            (false, _) => (BAD, "no GPU is usable"),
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
}

/// Copies, builds and launches on a device. Returns whether all of that works.
fn exercise(
    runtime: &Runtime,
    number: usize,
    device: &Device,
    built_in: bool,
    list: &mut Checklist<'_>,
) -> Result<bool, Failure> {
    let driver = device.driver();
    let (release, api) = (
        driver.properties().release(),
        driver.properties().api_version,
    );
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
    let bench = runtime.recover().and_then(|()| Bench::new(runtime, device));
    let bench = match bench {
        Ok(bench) => bench,
        Err(error) => return list.add(Check::of("device", Err(error.into()))),
    };
    list.add(Check::new("device", Status::Ok, name))?;
    let mut works = true;
    for (name, test) in values::BASIC {
        works &= list.add(bench.check(name, *test))?;
    }
    Ok(works)
}
