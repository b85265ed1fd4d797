//! `cargo xtask api`: lists the public API of each library in `api/`.
//!
//! It fails if a line of `api/released.list` is missing from the listings, because removing or
//! changing an item breaks somebody's program. At a release, `cat api/*.txt > api/released.list`.
//! The generated items of `ze-sys` have a file of their own, with a checksum for each C name.

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if a committed listing differs
    #[arg(long)]
    pub check: bool,
}

impl Args {
    #[cfg(not(feature = "generator"))]
    pub fn run(self) -> Result<()> {
        crate::cargo::run_with_generator("api", self.check)
    }

    #[cfg(feature = "generator")]
    pub fn run(self) -> Result<()> {
        let folder = &crate::workspace_root().join("api");
        let files = crate::listing::generate(folder)?;
        let released = std::fs::read_to_string(folder.join("released.list"))?;
        crate::released::check(&released, &String::from_iter(files.values().cloned()))?;
        let generated = crate::generated::Generated {
            task: "api",
            folder,
            extension: "txt",
            files: files
                .into_iter()
                .map(|(path, text)| (path, text.into()))
                .collect(),
        };
        generated.update(self.check)
    }
}
