//! Runs programs on Intel's real drivers, on a machine with no GPU.
//!
//! Debug variables make a driver simulate a card. It then enumerates, compiles, allocates and
//! encodes commands for real, but executes nothing: copies move no bytes and every wait succeeds.
//! That suits benchmarks of the host's costs. For work that really runs, there is the [`card`].

pub mod card;
pub mod cpu;
mod overlay;
mod packages;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, iter};

use anyhow::Result;
use clap::ValueEnum;

pub use self::packages::{CURRENT, OLD, SPIRV_TOOLS, cache};
use crate::process::Run;
use crate::tools::CLANG;
use crate::workspace_root;

/// The variable from which a test learns which set-up it runs on.
pub const TEST_DRIVER: &str = "ZE_TEST_DRIVER";

/// Debian's library folder, relative to the root of the file system.
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

type Variables = &'static [(&'static str, &'static str)];

const ARC_A770: Variables = &[
    ("ProductFamilyOverride", "dg2"),
    ("HardwareInfoOverride", "8x4x16"),
    ("ForceDeviceId", "56a0"),
];
const ARC_B580: Variables = &[
    ("ProductFamilyOverride", "bmg"),
    ("HardwareInfoOverride", "5x4x8"),
    ("ForceDeviceId", "e20b"),
];

// Receiver 1 writes commands to a file, and 5 discards them. Never use 2 or 4, which connect to a
// simulator's TCP port.
const OLD_SIMULATION: Variables = &[
    ("NEOReadDebugKeys", "1"),
    ("SetCommandStreamReceiver", "1"),
    ("AUBDumpCaptureFileName", "/dev/null"),
];
const CURRENT_SIMULATION: Variables = &[
    ("NEOReadDebugKeys", "1"),
    ("SetCommandStreamReceiver", "5"),
    ("UseAubStream", "0"),
    ("UseExternalAllocatorForSshAndDsh", "0"),
];

/// The loader, driver and simulated card that a program finds. Some set-ups lack one of them.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Setup {
    /// Debian 12's driver (API 1.3) as an Arc A770
    Old,
    /// Debian unstable's driver as an Arc A770
    A770,
    /// Debian unstable's driver as an Arc B580
    B580,
    /// No loader
    NoLoader,
    /// The current loader, and no driver
    NoDriver,
    /// The current loader and driver, and no card
    NoDevice,
}

impl Setup {
    /// A command that runs `program` on this set-up, with the matching `ocloc` on its path.
    pub fn command(self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.without_simulation(program)?;
        command.envs(self.variables()).env_remove(card::CARD);
        Ok(command)
    }

    /// Like `command`, but the driver gets no debug variables, and so looks for a real card.
    fn without_simulation(self, program: impl AsRef<OsStr>) -> Result<Command> {
        let release = if self == Self::Old { OLD } else { CURRENT };
        let root = release.root()?;
        let mut command = if self == Self::Old {
            let mut command = Command::new(program);
            let libraries = prepend("LD_LIBRARY_PATH", root.join(LIBRARIES))?;
            command.env("LD_LIBRARY_PATH", libraries);
            command
        } else {
            overlay::command(&root, self.hidden_library(), program.as_ref())?
        };
        for (name, _) in [ARC_A770, OLD_SIMULATION, CURRENT_SIMULATION].concat() {
            command.env_remove(name);
        }
        command.env("PATH", prepend("PATH", root.join("usr/bin"))?);
        command.env(TEST_DRIVER, self.to_string());
        command.envs(c_variables()?);
        Ok(command)
    }

    fn hidden_library(self) -> Option<&'static str> {
        match self {
            Self::NoLoader => Some("libze_loader.so.1"),
            Self::NoDriver => Some("libze_intel_gpu.so.1"),
            Self::Old | Self::A770 | Self::B580 | Self::NoDevice => None,
        }
    }

    fn variables(self) -> Vec<(&'static str, &'static str)> {
        match self {
            Self::Old => [OLD_SIMULATION, ARC_A770].concat(),
            Self::A770 => [CURRENT_SIMULATION, ARC_A770].concat(),
            Self::B580 => [CURRENT_SIMULATION, ARC_B580].concat(),
            Self::NoLoader | Self::NoDriver | Self::NoDevice => Vec::new(),
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// The variables that tell a test where Level Zero's header and loader are, for compiling C. A program
/// that is linked against the old loader runs on both loaders.
pub fn c_variables() -> Result<Vec<(&'static str, PathBuf)>> {
    let loader = OLD.root()?.join(LIBRARIES).join("libze_loader.so.1");
    let headers = CURRENT.root()?.join("usr/include");
    Ok(vec![
        ("ZE_TEST_HEADERS", headers),
        ("ZE_TEST_LOADER", loader),
    ])
}

/// Compiles a C program that calls Level Zero. `source` is relative to the workspace.
pub fn compile_c(source: &str, program: &Path) -> Result<()> {
    CLANG
        .command()?
        .args(["-Wall", "-Werror", "-O2", source, "-isystem"])
        .args(c_variables()?.into_iter().map(|(_, path)| path))
        .arg("-o")
        .arg(program)
        .current_dir(workspace_root())
        .run()
}

/// The value of a search path, with `folder` first.
fn prepend(variable: &str, folder: PathBuf) -> Result<OsString> {
    let current = env::var_os(variable).filter(|value| !value.is_empty());
    let rest = current.iter().flat_map(env::split_paths);
    Ok(env::join_paths(iter::once(folder).chain(rest))?)
}
