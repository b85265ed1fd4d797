//! `cargo xtask conformance sycl`: dpnp against NumPy, on the CPU device under Intel's loader.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::drivers::{self, Setup};
use crate::process::Run;
use crate::report::{Report, Unavailable};
use crate::{cargo, workspace_root};

/// It depends on NumPy, and on Intel's SYCL runtime.
const DPNP: &str = "dpnp==0.20.0";

/// SYCL's two adapters for Level Zero, and the value of `SYCL_UR_USE_LEVEL_ZERO_V2` for each.
pub const ADAPTERS: [(&str, &str); 2] = [("older", "0"), ("newer", "1")];

pub fn run() -> Result<()> {
    let environment = environment()?;
    cargo::command(&["build", "--quiet", "--package=ze-cpu"]).run()?;
    let library = cargo::target_folder()?.join("debug/libze_cpu.so");

    let mut report = Report::new();
    for (adapter, value) in ADAPTERS {
        report.step(&format!("dpnp under the {adapter} adapter"), || {
            Setup::NoDriver
                .command(environment.join("bin/python"))?
                .arg(workspace_root().join("tools/conformance/sycl.py"))
                .env("LD_LIBRARY_PATH", environment.join("lib"))
                .env("ONEAPI_DEVICE_SELECTOR", "level_zero:0")
                .env("SYCL_UR_USE_LEVEL_ZERO_V2", value)
                .env("ZE_ENABLE_ALT_DRIVERS", &library)
                .env("ZE_CPU_DEVICE_TYPE", "gpu")
                // SYCL leaves its objects to the end of the process.
                .env("ZE_CPU_EXIT_LEAKS", "0")
                .env("ZE_CPU_STRICT", "1")
                .run()
        });
    }
    report.finish()
}

/// Returns the folder of a Python environment that has dpnp and dpctl.
pub fn environment() -> Result<PathBuf> {
    Ok(install_once().map_err(|error| Unavailable {
        what: format!("cannot install {DPNP}: {error:#}"),
        help: "install `python3-venv`, and run with PyPI in reach and 3 GB free".into(),
    })?)
}

fn install_once() -> Result<PathBuf> {
    let folder = drivers::cache()?.join(DPNP.replace("==", "-"));
    // An environment can't be moved, so a file marks a complete one.
    let marker = folder.join("installed");
    if !marker.exists() {
        eprintln!("installing {DPNP} into {}", folder.display());
        install(&folder)?;
        std::fs::write(marker, "")?;
    }
    Ok(folder)
}

fn install(folder: &Path) -> Result<()> {
    Command::new("python3")
        .args(["-m", "venv"])
        .arg(folder)
        .run()?;
    Command::new(folder.join("bin/pip"))
        .args(["install", "--quiet", "--only-binary=:all:", DPNP])
        .run()
}
