//! The workaround for a small BAR, which lets a job finish instead of dying with "Bus error".

use ze_isolate::Builder;
use ze_safe::{Error, Result};
use ze_workspace::{Gpu, assert_error};

use crate::machine::Machine;
use crate::{faulty, job};

fn start(machine: &Machine, settings: fn(Builder) -> Builder) -> Result<Gpu> {
    Gpu::of(settings(machine.apply_to(faulty("small_bar"))).spawn()?)
}

#[test]
fn a_small_bar_that_sysfs_shows_is_worked_around_from_the_start() -> Result<()> {
    let machine = Machine::with_small_bar();
    let gpu = start(&machine, |builder| builder.workarounds(true))?;
    assert_eq!(job(&gpu)?, [3.0, 6.0]);
    assert_eq!(gpu.runtime.restarts(), 0);
    assert_eq!(std::env::var_os("ExperimentalCopyThroughLock"), None);
    Ok(())
}

#[test]
fn a_small_bar_that_only_the_crash_shows_is_worked_around_on_restart() -> Result<()> {
    let machine = Machine::blank();
    let gpu = start(&machine, |builder| builder.workarounds(true))?;
    assert_error!(job(&gpu), Error::Crashed(_), "SIGBUS", "PCI BAR");
    gpu.runtime.recover()?;
    assert_eq!(job(&gpu)?, [3.0, 6.0]);
    Ok(())
}

#[test]
fn the_switch_and_the_users_own_setting_are_obeyed() -> Result<()> {
    let machine = Machine::with_small_bar();
    let settings: [fn(Builder) -> Builder; _] = [
        |builder| builder.workarounds(false),
        |builder| builder.env("ExperimentalCopyThroughLock", "1"),
    ];
    for setting in settings {
        let gpu = start(&machine, setting)?;
        for _ in 0..2 {
            gpu.runtime.recover()?;
            assert_error!(job(&gpu), Error::Crashed(_), "PCI BAR");
        }
    }
    Ok(())
}

#[test]
fn with_the_workaround_in_effect_the_bar_is_not_blamed() -> Result<()> {
    let machine = Machine::with_small_bar();
    let builder = machine.apply_to(faulty("zeCommandListAppendLaunchKernel=bus"));
    let error = job(&Gpu::of(builder.workarounds(true).spawn()?)?).unwrap_err();
    assert_eq!(error.report().unwrap().diagnoses, []);
    Ok(())
}
