//! Checks that no feature needs another one in order to compile, which a build of the whole
//! workspace would hide.

use std::iter;

use anyhow::Result;

use crate::cargo;
use crate::process::Run;

/// Checks each published library that has features: with none of them, and with each alone.
pub fn check_each_alone() -> Result<()> {
    for package in cargo::metadata()?.packages {
        if package.features.is_empty() || package.publish.is_some() {
            continue;
        }
        let features = package.features.keys().map(String::as_str);
        for feature in iter::once("").chain(features.filter(|&it| it != "default")) {
            cargo::command(&["rustc", "--quiet", "--lib", "--profile=check"])
                .args(["--package", &package.name, "--no-default-features"])
                .args(["--features", feature, "--", "--deny=warnings"])
                .run()?;
        }
    }
    Ok(())
}
