//! Compiles OpenCL C to SPIR-V. The results are cached, because compiling takes far longer than
//! running.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub struct Compiler {
    cache: PathBuf,
}

impl Compiler {
    pub fn new(cache: &Path) -> Result<Self> {
        fs::create_dir_all(cache)?;
        let cache = cache.to_owned();
        Ok(Self { cache })
    }

    /// Returns the module, or the error message of clang or llvm-spirv.
    pub fn compile(&self, source: &Path, flags: &[&str]) -> Result<Result<Vec<u8>, String>> {
        let mut hasher = DefaultHasher::new();
        (fs::read(source)?, flags).hash(&mut hasher);
        let cached = |extension| {
            self.cache
                .join(format!("{:016x}.{extension}", hasher.finish()))
        };
        if let Ok(module) = fs::read(cached("spv")) {
            return Ok(Ok(module));
        }
        if let Ok(diagnostic) = fs::read_to_string(cached("log")) {
            return Ok(Err(diagnostic));
        }

        let scratch = tempfile::tempdir_in(&self.cache)?;
        let (bitcode, output) = (
            scratch.path().join("bitcode"),
            scratch.path().join("output"),
        );
        let mut clang = Command::new("clang-15");
        clang.args(["-x", "cl", "-target", "spir64", "-emit-llvm", "-c", "-w"]);
        clang.args(["-Xclang", "-no-opaque-pointers"]).args(flags);
        clang.arg(source).arg("-o").arg(&bitcode);
        let mut translator = Command::new("llvm-spirv-15");
        translator.arg(&bitcode).arg("-o").arg(&output);

        for mut command in [clang, translator] {
            if let Some(diagnostic) = diagnostic(&mut command)? {
                fs::write(&output, &diagnostic)?;
                fs::rename(output, cached("log"))?;
                return Ok(Err(diagnostic));
            }
        }
        fs::rename(output, cached("spv"))?;
        Ok(Ok(fs::read(cached("spv"))?))
    }
}

/// Runs a compiler, and gives its first error if it fails.
fn diagnostic(command: &mut Command) -> Result<Option<String>> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot start `{program}`"))?;
    if output.status.success() {
        return Ok(None);
    }
    // A compiler that was killed prints nothing. That must not be cached as an error in the source.
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(!log.is_empty(), "`{program}` ended with {}", output.status);
    let error = log
        .lines()
        .find_map(|line| Some(line.split_once("error: ")?.1));
    let first = error.or(log.lines().next()).unwrap_or_default();
    Ok(Some(format!("{program}: {first}")))
}
