//! Compiles OpenCL C to SPIR-V, through `ze-compile`.

mod options;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

pub use options::CompileOptions;
use ze_compile::__private::{Failure, Options, compile_file, compile_source};

use crate::core::on_thread;
use crate::report::diagnosis::double_in_source;
use crate::toolchain::Spirv;
use crate::types::{Cause, CrashReport, Error, Result, make};

impl Spirv {
    /// Compiles OpenCL C, with Intel's `ocloc` or else with clang and `llvm-spirv`, whichever is on
    /// the `PATH`. `ZE_SAFE_COMPILER=ocloc` or `clang` selects one of them. It needs no GPU.
    ///
    /// The source may be UTF-8, Latin-1, or UTF-16 or UTF-32 with a byte-order mark, and may have any
    /// line ends. The language is OpenCL C 2.0 unless a flag says otherwise. This blocks while the
    /// compiler runs, in a child process. To give the source a device's macros, use
    /// [`CompileOptions::device`].
    ///
    /// The module gets source lines for the CPU device's reports if it is compiled for that device,
    /// or for no device while `ZE_CPU_CHECKS` is set.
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
        let options = options.into().resolve();
        let spirv = compile_source(source.as_ref(), &options);
        Self::parse(&spirv.map_err(|it| to_error(it, &options))?)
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
        let options = options.into().resolve();
        let spirv = compile_file(path.as_ref(), &options);
        Self::parse(&spirv.map_err(|it| to_error(it, &options))?)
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

fn to_error(failure: Failure, options: &Options) -> Error {
    match failure {
        Failure::Invalid { problem, help } => Error::invalid(problem, help),
        Failure::NoCompiler { needs } => {
            Error::unsupported("compiling OpenCL C with no compiler installed", needs)
        }
        Failure::File { path, error } => Error::file(&path, error),
        Failure::Rejected { what, log } => {
            let lacks_double = options.target.is_some_and(|it| !it.has_double());
            let diagnosis = double_in_source(&log).filter(|_| lacks_double);
            let diagnoses = diagnosis.into_iter().collect();
            Error::Build {
                what,
                log,
                diagnoses,
                capture: None,
            }
        }
        Failure::Died {
            program,
            source,
            ending,
            log,
        } => {
            let report = |cause| {
                Arc::new(CrashReport {
                    compiler: Some(program),
                    during: Some(format!("compilation of {source}")),
                    stderr: log,
                    ..CrashReport::new(cause)
                })
            };
            match ending {
                Ok(number) => Error::Crashed(report(make::signal(number, None, None))),
                Err(limit) => Error::Hung(report(Cause::Hang { limit })),
            }
        }
    }
}
