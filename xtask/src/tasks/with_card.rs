//! `cargo xtask with-card`: runs a command on the virtual card.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::with_driver::become_command;
use crate::drivers::card::{CARD, Card};

#[derive(clap::Args)]
pub struct Args {
    card: Card,
    /// The program and its arguments. `cargo` builds as usual, and runs its programs on the card
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let name = self.card.to_string();
        become_command(["with-card", &name], &self.command, |program| {
            if Path::new(program).file_name() != env::current_exe()?.file_name() {
                return self.card.command(program);
            }
            // An xtask command builds code, so like cargo it runs outside the card's namespace.
            // `test --gpu` reads the variable, and runs its test programs on the card.
            let mut task = Command::new(program);
            task.env(CARD, &name);
            Ok(task)
        })
    }
}
