//! Calls cargo on the workspace.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use cargo_metadata::{Message, Metadata};

use crate::process::Run;
use crate::workspace_root;

/// A command for the cargo that started this task, with the given arguments, in the workspace's top
/// folder.
pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(arguments).current_dir(workspace_root());
    command
}

/// Runs a cargo command that builds, and returns the programs of some kinds (`test`, `lib`, `bench`,
/// `example` or `bin`) by name. They can then be run on many drivers with no further build.
pub fn build(arguments: &[&str], kinds: &[&str]) -> Result<HashMap<String, PathBuf>> {
    let messages = command(arguments)
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let programs = Message::parse_stream(messages.as_bytes()).filter_map(|message| {
        let Ok(Message::CompilerArtifact(built)) = message else {
            return None;
        };
        let path = built.executable?.into();
        let is_wanted = kinds.iter().any(|&it| built.target.is_kind(it.into()));
        is_wanted.then_some((built.target.name, path))
    });
    Ok(programs.collect())
}

/// Starts a task, which may have options, again in a build of xtask that has the generators.
#[cfg(not(feature = "generator"))]
pub fn run_with_generator(task: &str, check: bool) -> Result<()> {
    command(&["run", "--quiet", "--package=xtask", "--features=generator"])
        .args(task.split(' '))
        .args(check.then_some("--check"))
        .run()
}

/// The output of `cargo metadata` for the workspace's own packages.
pub fn metadata() -> Result<Metadata> {
    let metadata = command(&["metadata", "--no-deps", "--format-version=1"]).read()?;
    Ok(serde_json::from_str(&metadata)?)
}

/// Where cargo puts what it builds.
pub fn target_folder() -> Result<PathBuf> {
    Ok(metadata()?.target_directory.into())
}
