//! Runs programs on the virtual card, where Intel's drivers really execute. See `tools/card`.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fmt, fs};

use anyhow::Result;
use clap::ValueEnum;

use super::{Setup, overlay};
use crate::cargo;
use crate::process::Run;

/// The variable that selects the card's model. Tests also read it to learn that they run on a card.
pub const CARD: &str = "ZE_CARD";

const SCRIPT: &str = include_str!("card.sh");

/// A model of card, with the Linux driver and the Intel driver that it uses.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Card {
    /// An Arc B580 under xe, with Debian unstable's driver
    B580,
    /// An Arc A770 under i915, with Debian unstable's driver
    A770,
    /// An Arc A770 under i915, with Debian 12's driver (22.43)
    Old,
}

impl Card {
    /// The card that `cargo xtask with-card` has asked this task to use, if any.
    pub fn requested() -> Option<Self> {
        Self::from_str(&env::var(CARD).ok()?, false).ok()
    }

    /// A command that runs `program` on this card. It also fails if the card stops any process.
    pub fn command(self, program: impl AsRef<OsStr>) -> Result<Command> {
        let (setup, module, device) = match self {
            Self::B580 => (Setup::B580, "xe", "0xe20b"),
            Self::A770 => (Setup::A770, "i915", "0x56a0"),
            Self::Old => (Setup::Old, "i915", "0x56a0"),
        };
        let folder = build()?;
        let mut command = if self == Self::Old {
            // The other two cards already get a mount namespace, for their driver's libraries.
            let mut command = setup.without_simulation("unshare")?;
            command.args(overlay::namespace_flags()?).arg("sh");
            command
        } else {
            setup.without_simulation("sh")?
        };
        command
            .args(["-c", SCRIPT, "sh"])
            .args([&folder.join("libze_card.so"), folder])
            .args([module, device])
            .arg(program)
            .env(CARD, self.to_string());
        Ok(command)
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Builds the card's library, and returns the folder that it is in.
pub fn build() -> Result<&'static PathBuf> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    if let Some(folder) = FOLDER.get() {
        return Ok(folder);
    }
    cargo::command(&["build", "--quiet", "--package=ze-card", "--profile=card"]).run()?;
    let folder = cargo::target_folder()?.join("card");
    for name in ["staging", "modules"] {
        fs::create_dir_all(folder.join(name))?;
    }
    Ok(FOLDER.get_or_init(|| folder))
}
