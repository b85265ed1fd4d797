//! Checks that no feature leans on another, which a build of the whole workspace would hide.

use std::iter;

use anyhow::{Context, Result};

use crate::cargo;
use crate::process::Run;

/// Checks each published library that has features: with none of them, and with each alone.
pub fn check_each_alone() -> Result<()> {
    let metadata = cargo::metadata()?;
    let packages = metadata["packages"].as_array();
    for package in packages.context("cargo names no packages")? {
        let name = package["name"].as_str().context("a package has no name")?;
        let features = package["features"].as_object();
        let Some(features) = features.filter(|it| !it.is_empty() && package["publish"].is_null())
        else {
            continue;
        };
        let features = features.keys().map(String::as_str);
        for feature in iter::once("").chain(features.filter(|&it| it != "default")) {
            cargo::command(&["rustc", "--quiet", "--lib", "--profile=check"])
                .args(["--package", name, "--no-default-features"])
                .args(["--features", feature, "--", "--deny=warnings"])
                .run()?;
        }
    }
    Ok(())
}
