//! Finds the two compilers on the `PATH`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{self, PathBuf};
use std::{env, fs};

use rustix::fs::{Access, access};

use crate::child::{Job, Outcome};
use crate::error::{Failure, Result};
use crate::llvm::Installed;
use crate::ocloc;

pub(crate) const VARIABLE: &str = "ZE_SAFE_COMPILER";

/// The failure for when there is no toolchain. It names [`VARIABLE`] if that rules one out.
pub(crate) fn none_installed() -> Failure {
    let choice = env::var(VARIABLE).unwrap_or_default();
    let needs = match choice.trim().to_lowercase().as_str() {
        "ocloc" => {
            "`ocloc` (the package `intel-ocloc`) in a folder of PATH, because \
             ZE_SAFE_COMPILER=ocloc rules out clang"
        }
        "clang" => {
            "`clang` and `llvm-spirv` of one version in a folder of PATH, because \
             ZE_SAFE_COMPILER=clang rules out ocloc"
        }
        _ => {
            "`ocloc` (the package `intel-ocloc`), or `clang` and `llvm-spirv` of one version (on \
             Debian 12, `apt-get install clang-15 llvm-spirv-15`), in a folder of PATH"
        }
    };
    Failure::NoCompiler { needs }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Toolchain {
    /// Intel's offline compiler.
    Ocloc(PathBuf),
    /// Clang, and Khronos's translator from LLVM to SPIR-V.
    Llvm(Installed),
}

impl Toolchain {
    /// The toolchains on this process's `PATH`, in order of preference.
    pub fn installed() -> Result<Vec<Self>> {
        let variable = |name| env::var_os(name).unwrap_or_default();
        Self::find(&variable("PATH"), &variable(VARIABLE).to_string_lossy())
    }

    pub fn find(path: &OsStr, choice: &str) -> Result<Vec<Self>> {
        let [ocloc, clangs, translators] = programs(path, ["ocloc", "clang", "llvm-spirv"]);
        let ocloc = ocloc.into_iter().find(|it| it.ends_with("ocloc"));
        let ocloc = ocloc.map(Self::Ocloc);
        let has_llvm = !clangs.is_empty() && !translators.is_empty();
        let llvm = has_llvm.then_some(Self::Llvm(Installed {
            clangs,
            translators,
        }));
        match choice.trim().to_lowercase().as_str() {
            "" => Ok(ocloc.into_iter().chain(llvm).collect()),
            "ocloc" => Ok(ocloc.into_iter().collect()),
            "clang" => Ok(llvm.into_iter().collect()),
            _ => Err(Failure::invalid(
                format!("{VARIABLE} is {choice:?}, which names no compiler"),
                "set it to `ocloc` or `clang`, or unset it",
            )),
        }
    }

    pub fn compile(&self, job: &Job<'_>) -> Result<Outcome> {
        match self {
            Self::Ocloc(program) => ocloc::compile(program, job),
            Self::Llvm(installed) => installed.compile(job),
        }
    }
}

/// For each name, the programs on `path` that are called `NAME` or `NAME-VERSION`, as distributions
/// name them. As in a shell, the first program with a given file name hides later ones.
fn programs<const N: usize>(path: &OsStr, names: [&str; N]) -> [Vec<PathBuf>; N] {
    let (mut found, mut seen) = ([const { Vec::new() }; N], HashSet::new());
    // An empty entry of the path stands for the working folder.
    let folders = env::split_paths(path).filter_map(|it| path::absolute(it.join(".")).ok());
    for entry in folders.flat_map(fs::read_dir).flatten().flatten() {
        let file_name = entry.file_name().to_string_lossy().into_owned();
        let name = match file_name.rsplit_once('-') {
            Some((name, version)) if version.parse::<u32>().is_ok() => name,
            _ => &file_name,
        };
        let file = entry.path();
        if let Some(index) = names.iter().position(|&it| it == name)
            && file.is_file()
            && access(&file, Access::EXEC_OK).is_ok()
            && seen.insert(file_name)
        {
            found[index].push(file);
        }
    }
    found
}
