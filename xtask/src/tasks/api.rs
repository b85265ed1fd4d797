//! `cargo xtask api`: lists the public API of each library in `api/`.
//!
//! It fails if a line of `api/released.list` is missing from the listings, because removing or
//! changing an item breaks somebody's program. At a release, `cat api/*.txt > api/released.list`.
//! The generated items of `ze-sys` have a file of their own, with a checksum for each C name.
//!
//! Listing `cubecl-ze` needs a build of CubeCL, so without `--all` its committed listing is used.

use anyhow::Result;

use crate::generated::Mode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub mode: Mode,
    /// Also list cubecl-ze, whose first build takes minutes
    #[arg(long)]
    pub all: bool,
}

impl Args {
    fn task(&self) -> &'static str {
        if self.all { "api --all" } else { "api" }
    }
}

pub fn check(all: bool) -> Result<()> {
    let mode = Mode { check: true };
    run(Args { mode, all })
}

#[cfg(not(feature = "generator"))]
pub fn run(args: Args) -> Result<()> {
    crate::cargo::run_with_generator(args.task(), args.mode.check)
}

#[cfg(feature = "generator")]
pub fn run(args: Args) -> Result<()> {
    let folder = &crate::workspace_root().join("api");
    let files = crate::listing::generate(folder, args.all)?;
    let released = std::fs::read_to_string(folder.join("released.list"))?;
    crate::released::check(&released, &String::from_iter(files.values().cloned()))?;
    args.mode.update(args.task(), folder, "txt", &files)
}
