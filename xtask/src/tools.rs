//! The external programs that tasks and tests run, and their Debian packages.

use std::process::Command;
use std::{env, fs};

use anyhow::{Result, bail};

use crate::process::Run;
use crate::report::Unavailable;

#[derive(Clone, Copy)]
pub struct Tool {
    program: &'static str,
    package: &'static str,
}

/// Its package also brings the libclang that bindgen loads.
pub const CLANG: Tool = Tool::new("clang-15", "clang-15");
pub const LLVM_SPIRV: Tool = Tool::new("llvm-spirv-15", "llvm-spirv-15");
pub const SPIRV_AS: Tool = Tool::new("spirv-as", "spirv-tools");
pub const VALGRIND: Tool = Tool::new("valgrind", "valgrind");

/// What `cargo xtask setup` installs.
pub const FOR_TESTS: &[Tool] = &[CLANG, LLVM_SPIRV, SPIRV_AS, VALGRIND];

impl Tool {
    pub const fn new(program: &'static str, package: &'static str) -> Self {
        Self { program, package }
    }

    /// A command that runs this tool, or [`Unavailable`].
    pub fn command(self) -> Result<Command> {
        require(&[self])?;
        Ok(Command::new(self.program))
    }

    fn is_missing(&self) -> bool {
        let path = env::var_os("PATH").unwrap_or_default();
        !env::split_paths(&path).any(|folder| folder.join(self.program).is_file())
    }
}

/// Fails with [`Unavailable`] unless every tool is installed.
pub fn require(tools: &[Tool]) -> Result<()> {
    let packages = missing_packages(tools).join(" ");
    if !packages.is_empty() {
        bail!(Unavailable {
            what: format!("not installed: {packages}"),
            help: format!("on Debian 12, run `sudo apt-get install {packages}`"),
        });
    }
    Ok(())
}

/// Installs the missing tools when run as root on Debian, and then [`require`]s them.
pub fn install(tools: &[Tool]) -> Result<()> {
    let packages = missing_packages(tools);
    if !packages.is_empty() && is_debian() && is_root() {
        let installed = Command::new("apt-get").args(["-qq", "update"]).run();
        let installed = installed.and_then(|()| {
            Command::new("apt-get")
                .args(["-qq", "install", "--yes", "--no-install-recommends"])
                .args(packages)
                .env("DEBIAN_FRONTEND", "noninteractive")
                .run()
        });
        if let Err(error) = installed {
            eprintln!("warning: {error:#}");
        }
    }
    require(tools)
}

fn missing_packages(tools: &[Tool]) -> Vec<&'static str> {
    let missing = tools.iter().filter(|tool| tool.is_missing());
    missing.map(|tool| tool.package).collect()
}

pub fn is_debian() -> bool {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    release.lines().any(|line| line == "ID=debian")
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
