//! `cargo xtask kernels`: builds `X.spv` beside each `X.cl` and `X.spvasm` under `kernels/`.
//!
//! A source's first line may choose how it is built:
//!
//! | first line | effect |
//! |---|---|
//! | `// build: -O0 -g` | flags for clang in place of `-O2`; those that start with `--` go to llvm-spirv |
//! | `// build: ocloc [flags]` | Intel's own front end, from the old driver, whose version is fixed |
//! | `; build: --target-env spv1.4` | flags for spirv-as |
//!
//! Each tool runs in the source's folder, so that the output holds no path of this machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::drivers::Setup;
use crate::files::find;
use crate::generated::Mode;
use crate::process::Run;
use crate::tools::{CLANG, LLVM_SPIRV, SPIRV_AS};
use crate::workspace_root;

pub fn run(mode: Mode) -> Result<()> {
    let folder = &workspace_root().join("kernels");
    let mut files = BTreeMap::new();
    for source in find(folder, &["cl", "spvasm"])? {
        let name = source.display();
        let module = build(&source).with_context(|| format!("cannot build {name}"))?;
        let earlier = files.insert(source.with_extension("spv"), module);
        ensure!(
            earlier.is_none(),
            "{name} shares its `.spv` with another source"
        );
    }
    mode.update("kernels", folder, "spv", &files)
}

fn build(source: &Path) -> Result<Vec<u8>> {
    let text = fs::read_to_string(source)?;
    let scratch = tempfile::tempdir()?;
    let job = Job {
        folder: source.parent().context("no folder")?,
        name: source.file_name().context("no file name")?.as_ref(),
        output: &scratch.path().join("module.spv"),
    };
    match build_flags(&text).as_slice() {
        flags if source.extension() == Some("spvasm".as_ref()) => job.assemble(flags)?,
        ["ocloc", flags @ ..] => job.compile_with_ocloc(flags)?,
        flags => job.compile_with_clang(flags)?,
    }
    let module = fs::read(job.output)?;
    ensure!(
        !String::from_utf8_lossy(&module).contains(&*job.folder.to_string_lossy()),
        "the module holds this checkout's path\n  help: build debug information with clang, not ocloc"
    );
    Ok(module)
}

fn build_flags(source: &str) -> Vec<&str> {
    let first_line = source.lines().next().unwrap_or_default();
    let comment = first_line.trim_start_matches(['/', ';', ' ']);
    let flags = comment.strip_prefix("build:").unwrap_or_default();
    flags.split_whitespace().collect()
}

struct Job<'a> {
    folder: &'a Path,
    name: &'a Path,
    output: &'a Path,
}

impl Job<'_> {
    fn assemble(&self, flags: &[&str]) -> Result<()> {
        SPIRV_AS
            .command()?
            .current_dir(self.folder)
            .args(["--target-env", "spv1.2"])
            .args(flags)
            .args([self.name, "-o".as_ref(), self.output])
            .run()
    }

    fn compile_with_clang(&self, flags: &[&str]) -> Result<()> {
        let (mut translator_flags, mut clang_flags): (Vec<&str>, Vec<&str>) =
            flags.iter().partition(|flag| flag.starts_with("--"));
        if clang_flags.is_empty() {
            clang_flags.push("-O2");
        }
        if !flags
            .iter()
            .any(|flag| flag.starts_with("--spirv-max-version"))
        {
            translator_flags.push("--spirv-max-version=1.2");
        }
        let bitcode = &self.output.with_extension("bc");
        let resources = CLANG.command()?.arg("-print-resource-dir").read()?;
        CLANG
            .command()?
            .current_dir(self.folder)
            .args(["-cl-std=CL2.0", "-target", "spir64", "-emit-llvm", "-c"])
            .args([
                "-Xclang",
                "-no-opaque-pointers",
                "-fdebug-compilation-dir=.",
            ])
            .arg(format!("-fdebug-prefix-map={}=clang", resources.trim()))
            .args(clang_flags)
            .args([self.name, "-o".as_ref(), bitcode])
            .run()?;
        LLVM_SPIRV
            .command()?
            .args(translator_flags)
            .args([bitcode, Path::new("-o"), self.output])
            .run()
    }

    fn compile_with_ocloc(&self, flags: &[&str]) -> Result<()> {
        Setup::Old
            .command("ocloc")?
            .current_dir(self.folder)
            .args(["compile", "-q", "-spv_only", "-device", "dg2-g10"])
            .args(["-output", "module", "-output_no_suffix", "-out_dir"])
            .args(self.output.parent())
            .args(["-options", &format!("-cl-std=CL2.0 {}", flags.join(" "))])
            .arg("-file")
            .arg(self.name)
            .run()
    }
}
