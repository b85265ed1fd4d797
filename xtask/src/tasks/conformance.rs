//! `cargo xtask conformance`: piglit's OpenCL program tests, on the CPU device.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::files::find;
use crate::process::Run;
use crate::report::Unavailable;
use crate::tools::{self, CLANG, LLVM_SPIRV};
use crate::{cargo, drivers};

/// The only folders that are unpacked, because the whole package takes 2 GB.
const FOLDERS: [&str; 2] = ["*/tests/cl/program/execute", "*/generated_tests/cl"];

#[derive(clap::Args)]
pub struct Args {
    /// Run a fixed sample of the files, as `cargo xtask test` does
    #[arg(long)]
    pub sample: bool,
    /// Run only the files whose path contains this; `sycl` compares dpnp with NumPy instead
    #[arg(conflicts_with = "sample")]
    pub filter: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if self.filter.as_deref() == Some("sycl") {
            return super::sycl::run();
        }
        tools::install(&[CLANG, LLVM_SPIRV])?;
        let folder = drivers::cache()?.join("piglit");
        let tests = unpack_once(&folder).map_err(|error| Unavailable {
            what: format!("cannot unpack piglit: {error:#}"),
            help: "run on Debian, with its mirror in reach, after `sudo apt-get update`".into(),
        })?;
        cargo::command(&["run", "--quiet", "--package=conformance", "--"])
            .args([tests, folder.join("spirv")])
            .args(self.sample.then_some("--sample"))
            .args(self.filter)
            .envs(drivers::cpu::checks())
            .run()
    }
}

fn unpack_once(folder: &Path) -> Result<PathBuf> {
    let tests = folder.join("tests");
    if tests.exists() {
        return Ok(tests);
    }
    ensure!(tools::is_debian(), "this system is not Debian");
    eprintln!("unpacking piglit's OpenCL tests into {}", tests.display());
    fs::create_dir_all(folder)?;
    let work = tempfile::tempdir_in(folder)?;
    let download = || {
        let mut apt = Command::new("apt-get");
        apt.args(["-qq", "-oAPT::Sandbox::User=root", "download", "piglit"]);
        apt.current_dir(work.path()).run()
    };
    if let Err(error) = download() {
        ensure!(tools::is_root(), error);
        Command::new("apt-get").args(["-qq", "update"]).run()?;
        download()?;
    }
    let package = find(work.path(), &["deb"])?
        .pop()
        .context("apt fetched nothing")?;

    // The rename comes last, so an interrupted run leaves no half-filled folder.
    let staged = work.path().join("tests");
    fs::create_dir(&staged)?;
    let mut reader = Command::new("dpkg-deb");
    let mut reader = reader
        .arg("--fsys-tarfile")
        .arg(package)
        .stdout(Stdio::piped())
        .spawn()?;
    let extracted = Command::new("tar")
        .args(["--extract", "--strip-components=5", "--wildcards"])
        .args(FOLDERS)
        .stdin(reader.stdout.take().context("no pipe")?)
        .current_dir(&staged)
        .run();
    ensure!(reader.wait()?.success(), "the package is damaged");
    extracted?;
    fs::rename(staged, &tests)?;
    Ok(tests)
}
