//! Compiles OpenCL C to SPIR-V, with whichever compiler is installed.
//!
//! The compiler is a child process, so its crash or hang comes back as an error. It gets a clean
//! UTF-8 copy of the source, and runs in the source's folder, where it then finds `#include "…"`.

mod child;
mod flags;
mod options;
mod parent_death;
#[cfg(test)]
mod tests;
mod toolchain;

use std::path::Path;
use std::{env, fs};

pub use options::CompileOptions;

use self::child::{CompilerFailure, Job};
use self::toolchain::Toolchain;
use crate::core::on_thread;
use crate::toolchain::{Spirv, text};
use crate::types::{Error, Result};

/// The largest source, in bytes.
const LARGEST_SOURCE: u64 = 256 << 20;

impl Spirv {
    /// Compiles OpenCL C, with Intel's `ocloc` or else with clang and `llvm-spirv`, whichever is on
    /// the `PATH`. `ZE_SAFE_COMPILER=ocloc` or `clang` selects one of them. It needs no GPU.
    ///
    /// The source may be UTF-8, Latin-1, or UTF-16 or UTF-32 with a byte-order mark, and may have any
    /// line ends. The language is OpenCL C 2.0 unless a flag says otherwise. This blocks while the
    /// compiler runs, in a child process.
    ///
    /// ```no_run
    /// let source = "kernel void scale(global float *x) { x[get_global_id(0)] *= FACTOR; }";
    /// let spirv = ze_safe::Spirv::compile(source, "-DFACTOR=2.0f")?;
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Build`] with the compiler's diagnostics, [`Error::Crashed`] or [`Error::Hung`] if
    /// the compiler itself fails, and [`Error::Unsupported`], which says what to install.
    pub fn compile(source: impl AsRef<[u8]>, options: impl Into<CompileOptions>) -> Result<Self> {
        let toolchains = Toolchain::installed()?;
        let spirv = compile(source.as_ref(), None, &options.into(), &toolchains)?;
        Self::parse(&spirv)
    }

    /// [Compiles](Self::compile) a file of up to 256 MiB. Its `#include "…"` looks in the file's
    /// folder first.
    ///
    /// # Errors
    /// [`Error::File`] if it can't be read, and otherwise as for [`compile`](Self::compile).
    pub fn compile_file(
        path: impl AsRef<Path>,
        options: impl Into<CompileOptions>,
    ) -> Result<Self> {
        Self::parse(&file(path.as_ref(), &options.into())?)
    }

    /// [`compile`](Self::compile), without blocking the executor. Dropping the future leaves the
    /// compiler to finish, within its time limit.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile), and [`Error::OutOfMemory`] if no thread can be started.
    pub async fn compile_async(
        source: impl AsRef<[u8]>,
        options: impl Into<CompileOptions>,
    ) -> Result<Self> {
        let (source, options) = (source.as_ref().to_owned(), options.into());
        on_thread("ze-compile", move || Self::compile(source, options)).await
    }

    /// [`compile_file`](Self::compile_file), without blocking the executor.
    ///
    /// # Errors
    /// [`Error::File`] if it can't be read, and otherwise as for
    /// [`compile_async`](Self::compile_async).
    pub async fn compile_file_async(
        path: impl AsRef<Path>,
        options: impl Into<CompileOptions>,
    ) -> Result<Self> {
        let (path, options) = (path.as_ref().to_owned(), options.into());
        on_thread("ze-compile", move || Self::compile_file(path, options)).await
    }
}

/// Compiles the file at `path`.
fn file(path: &Path, options: &CompileOptions) -> Result<Vec<u8>> {
    let source = text::read(path, LARGEST_SOURCE).map_err(|error| Error::file(path, error))?;
    compile(&source, Some(path), options, &Toolchain::installed()?)
}

fn compile(
    source: &[u8],
    path: Option<&Path>,
    options: &CompileOptions,
    toolchains: &[Toolchain],
) -> Result<Vec<u8>> {
    let name = path.map_or("<source>".into(), Path::to_string_lossy);
    let text = text::decode(source).ok_or_else(|| {
        Error::invalid(
            format!("{name} is not text: it holds a NUL or another control character"),
            "save the source as UTF-8, with no control characters; if it is already SPIR-V, give it \
             to `Spirv::parse`",
        )
    })?;
    let flags = flags::parse(&options.flags)?;
    let in_scratch = |error| Error::file(&env::temp_dir(), error);
    let scratch = tempfile::Builder::new()
        .prefix("ze-compile-")
        .tempdir()
        .map_err(in_scratch)?;
    let folder = path
        .and_then(Path::parent)
        .filter(|it| *it != Path::new(""));
    let job = Job {
        name: &name,
        folder: folder.unwrap_or(Path::new(".")),
        scratch: &std::path::absolute(scratch.path()).map_err(in_scratch)?,
        timeout: options.timeout,
    };
    let contents = format!("#line 1 \"{}\"\n{text}\n", escape(&name));
    fs::write(job.source(), contents).map_err(in_scratch)?;

    let mut outcome = Err(toolchain::none_installed());
    for toolchain in toolchains {
        outcome = match toolchain.compile(&job, &flags)? {
            Ok(spirv) => return Ok(spirv),
            Err(failure) if failure.is_about_the_source() => {
                return Err(failure.into_error(&name, options));
            }
            Err(failure) => Err(failure.into_error(&name, options)),
        };
    }
    outcome
}

impl CompilerFailure {
    fn into_error(self, name: &str, options: &CompileOptions) -> Error {
        let flags = match options.flags.trim() {
            "" => String::new(),
            flags => format!(" and the flags `{flags}`"),
        };
        Error::Build {
            what: format!("{name} with {}{flags}", self.program),
            log: self.log,
            diagnoses: Vec::new(),
        }
    }
}

/// Escapes `text` for use inside a C string literal.
fn escape(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' | '?' => format!("\\{character}"),
        _ if character.is_ascii_control() => format!("\\{:03o}", character as u8),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}
