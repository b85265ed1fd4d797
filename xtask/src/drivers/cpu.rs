//! Tests the CPU device as a driver under Intel's loaders, from a C program.

use std::env;
use std::path::Path;

use anyhow::Result;

use super::{Setup, compile_c};
use crate::process::Run;
use crate::workspace_root;

/// The variable that turns on all of the CPU device's optional checks, unless the user has set it.
pub fn checks() -> Option<(&'static str, &'static str)> {
    const NAME: &str = "ZE_CPU_CHECKS";
    env::var_os(NAME).is_none().then_some((NAME, "all"))
}

/// Runs `ze-cpu/tests/saxpy.c` on `library`, under both loaders, with and without interception.
pub fn run_c_program(library: &Path, variables: &[(&str, &str)]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("saxpy");
    compile_c("ze-cpu/tests/saxpy.c", &program)?;

    for (loader, setup) in [("old", Setup::Old), ("current", Setup::NoDriver)] {
        for intercept in ["0", "1"] {
            eprintln!("{loader} loader, ZE_ENABLE_LOADER_INTERCEPT={intercept}");
            setup
                .command(&program)?
                .arg(workspace_root().join("kernels/saxpy.spv"))
                .envs(variables.iter().copied())
                .env("ZE_ENABLE_ALT_DRIVERS", library)
                .env("ZE_ENABLE_LOADER_INTERCEPT", intercept)
                .env("ZE_CPU_STRICT", "1")
                .envs(checks())
                .run()?;
        }
    }
    Ok(())
}
