//! The two compilers, and their command lines.

use std::env;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};

use super::child::{Job, Outcome};
use crate::types::{Error, Result};

const VARIABLE: &str = "ZE_SAFE_COMPILER";
/// The versions that distributions put in the names of LLVM's programs.
const LLVM_VERSIONS: std::ops::RangeInclusive<u32> = 14..=30;

/// The SPIR-V extensions that the translator may use. By default, it would also use extensions that
/// crash drivers, such as integers of any width.
const EXTENSIONS: &str = "--spirv-ext=-all,+SPV_INTEL_subgroups,+SPV_EXT_shader_atomic_float_add,\
                          +SPV_EXT_shader_atomic_float_min_max";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Toolchain {
    /// Intel's offline compiler.
    Ocloc(PathBuf),
    /// Clang, and Khronos's translator from LLVM to SPIR-V, of one version.
    Llvm { clang: PathBuf, translator: PathBuf },
}

pub(super) fn none_installed() -> Error {
    Error::unsupported(
        "compiling OpenCL C with no compiler installed",
        "`ocloc` (the package `intel-ocloc`), or `clang` and `llvm-spirv` of one version (on \
         Debian 12, `apt-get install clang-15 llvm-spirv-15`), in a folder of PATH",
    )
}

impl Toolchain {
    /// The toolchains on this process's `PATH`, in order of preference.
    pub fn installed() -> Result<Vec<Self>> {
        let variable = |name| env::var_os(name).unwrap_or_default();
        Self::find(&variable("PATH"), &variable(VARIABLE).to_string_lossy())
    }

    pub fn find(path: &OsStr, choice: &str) -> Result<Vec<Self>> {
        let find = |name: &str| {
            let mut files = env::split_paths(path).map(|folder| folder.join(name));
            let can_run = |file: &PathBuf| file.is_file() && access(file, Access::EXEC_OK).is_ok();
            path::absolute(files.find(can_run)?).ok()
        };
        let ocloc = find("ocloc").map(Self::Ocloc);
        let suffixes = LLVM_VERSIONS.rev().map(|version| format!("-{version}"));
        let llvm = suffixes.chain([String::new()]).find_map(|suffix| {
            Some(Self::Llvm {
                translator: find(&format!("llvm-spirv{suffix}"))?,
                clang: find(&format!("clang{suffix}"))?,
            })
        });
        match choice.trim().to_lowercase().as_str() {
            "" => Ok(ocloc.into_iter().chain(llvm).collect()),
            "ocloc" => Ok(ocloc.into_iter().collect()),
            "clang" => Ok(llvm.into_iter().collect()),
            _ => Err(Error::invalid(
                format!("{VARIABLE} is {choice:?}, which names no compiler"),
                "set it to `ocloc` or `clang`, or unset it",
            )),
        }
    }

    pub fn compile(&self, job: &Job<'_>, flags: &[String]) -> Result<Outcome> {
        match self {
            Self::Ocloc(program) => ocloc(program, job, flags),
            Self::Llvm { clang, translator } => llvm(clang, translator, job, flags),
        }
    }
}

fn ocloc(program: &Path, job: &Job<'_>, flags: &[String]) -> Result<Outcome> {
    // `ocloc` takes the flags as one string. Double quotes group words, and can't be escaped.
    if let Some(flag) = flags.iter().find(|flag| flag.contains('"')) {
        return Err(Error::invalid(
            format!("ocloc can't take the flag `{flag}`, which holds a double quote"),
            format!("put that definition in the source, or set {VARIABLE}=clang"),
        ));
    }
    let quote = |flag: &String| match flag.contains(char::is_whitespace) {
        true => format!("\"{flag}\""),
        false => flag.clone(),
    };
    let flags: Vec<_> = flags.iter().map(quote).collect();
    let mut command = Command::new(program);
    // The device only decides which language features exist. `pvc` has them all, including
    // `double`.
    command
        .args(["compile", "-spv_only", "-device", "pvc"])
        .args(["-options", &flags.join(" ")])
        .args(["-output", "module", "-output_no_suffix", "-out_dir"])
        .arg(job.scratch)
        .arg("-file")
        .arg(job.source());
    job.run(&mut command, &job.scratch.join("module.spv"))
}

fn llvm(clang: &Path, translator: &Path, job: &Job<'_>, flags: &[String]) -> Result<Outcome> {
    let version = match job.run(Command::new(clang).arg("-dumpversion"), &job.log())? {
        Ok(version) => version,
        Err(failure) => return Ok(Err(failure)),
    };
    // These two versions default to opaque pointers, before their translators were ready for them.
    let typed_pointers: &[&str] = match version.get(..3) {
        Some(b"15." | b"16.") => &["-Xclang", "-no-opaque-pointers"],
        _ => &[],
    };
    let (bitcode, module) = (
        job.scratch.join("module.bc"),
        job.scratch.join("module.spv"),
    );
    let front_end = |level: &[&str]| {
        let mut command = Command::new(clang);
        command
            .args(["-x", "cl", "-target", "spir64", "-emit-llvm", "-c"])
            .args(["-fno-crash-diagnostics", "-fno-color-diagnostics"])
            // Clang's built-in declarations lack Intel's functions, so use its header, which has
            // them.
            .args(["-cl-no-stdinc", "-Xclang", "-finclude-default-header"])
            .args(typed_pointers)
            .args(level)
            .args(flags)
            .args(["-", "-o"])
            .arg(&bitcode);
        job.run(&mut command, &bitcode)
    };
    let translate = || {
        let mut command = Command::new(translator);
        command
            .args(["--spirv-max-version=1.2", EXTENSIONS])
            .arg(&bitcode)
            .arg("-o")
            .arg(&module);
        job.run(&mut command, &module)
    };

    if let Err(failure) = front_end(&["-O2"])? {
        return Ok(Err(failure));
    }
    match translate() {
        // The optimiser can emit what SPIR-V lacks, such as 2-bit integers for a `switch`. Try
        // again without it, since the driver optimises the code anyway.
        Ok(Err(_)) | Err(Error::Crashed(_)) => {
            match front_end(&["-O0", "-Xclang", "-disable-O0-optnone", "-fgnu89-inline"])? {
                Ok(_) => translate(),
                failed => Ok(failed),
            }
        }
        done => done,
    }
}
