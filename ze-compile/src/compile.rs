//! Compiles one source, with the first installed compiler that works.
//!
//! The compiler is a child process, so its crash or hang comes back as an error. It gets a clean
//! UTF-8 copy of the source, and runs in the source's folder, where it then finds `#include "…"`.

use std::env;
use std::path::{self, Path};
use std::time::Duration;

use crate::child::Job;
use crate::error::{Failure, Result};
use crate::target::Target;
use crate::toolchain::{self, Toolchain};
use crate::{flags, text};

/// The largest source, in bytes.
pub(crate) const LARGEST_SOURCE: u64 = 256 << 20;

/// How to compile a source.
#[derive(Clone, Debug)]
pub struct Options {
    /// The compiler's flags, quoted as in a shell.
    pub flags: String,
    /// How long each of the compiler's programs may run.
    pub timeout: Option<Duration>,
    /// The device to compile for, if any.
    pub target: Option<Target>,
    /// Whether to record source lines and names, for the CPU device's reports.
    pub for_reports: bool,
}

impl From<&str> for Options {
    fn from(flags: &str) -> Self {
        Self {
            flags: flags.to_owned(),
            timeout: Some(Duration::from_secs(5 * 60)),
            target: None,
            for_reports: false,
        }
    }
}

/// Compiles a source that has no file, and returns its SPIR-V.
pub fn compile_source(source: &[u8], options: &Options) -> Result<Vec<u8>> {
    compile(source, None, options, &Toolchain::installed()?)
}

/// Compiles a file, and returns its SPIR-V.
pub fn compile_file(path: &Path, options: &Options) -> Result<Vec<u8>> {
    let source = text::read(path, LARGEST_SOURCE).map_err(|error| Failure::file(path, error))?;
    compile(&source, Some(path), options, &Toolchain::installed()?)
}

pub(crate) fn compile(
    source: &[u8],
    path: Option<&Path>,
    options: &Options,
    toolchains: &[Toolchain],
) -> Result<Vec<u8>> {
    let outcome = compile_once(source, path, options, toolchains);
    // The user didn't ask for debug information, so a translator that fails on it must not fail
    // the source.
    let is_past_the_source = match &outcome {
        Err(Failure::Rejected { log, .. }) => !log.contains(": error: "),
        Err(Failure::Died { ending, .. }) => ending.is_ok(),
        _ => false,
    };
    if !(options.for_reports && is_past_the_source) {
        return outcome;
    }
    let plain = Options {
        for_reports: false,
        ..options.clone()
    };
    compile_once(source, path, &plain, toolchains)
}

fn compile_once(
    source: &[u8],
    path: Option<&Path>,
    options: &Options,
    toolchains: &[Toolchain],
) -> Result<Vec<u8>> {
    let name = path.map_or("<source>".into(), Path::to_string_lossy);
    let text = text::decode(source).ok_or_else(|| {
        Failure::invalid(
            format!("{name} is not text: it holds a NUL or another control character"),
            "save the source as UTF-8, with no control characters; if it is already SPIR-V, give it \
             to `Spirv::parse`",
        )
    })?;
    let mut flags = flags::parse(&options.flags)?;
    if options.for_reports {
        // It comes first, so that the user's own `-g` overrides it.
        flags.insert(0, "-gline-tables-only".to_owned());
    }
    let in_scratch = |error| Failure::file(&env::temp_dir(), error);
    let scratch = tempfile::Builder::new()
        .prefix("ze-compile-")
        .tempdir()
        .map_err(in_scratch)?;
    let folder = path
        .and_then(Path::parent)
        .filter(|it| *it != Path::new(""));
    let job = Job {
        name: &name,
        text: &text,
        flags: &flags,
        target: options.target,
        for_reports: options.for_reports,
        folder: folder.unwrap_or(Path::new(".")),
        scratch: &path::absolute(scratch.path()).map_err(in_scratch)?,
        timeout: options.timeout,
    };

    let mut error = toolchain::none_installed();
    for toolchain in toolchains {
        let failure = match toolchain.compile(&job)? {
            Ok(spirv) => return Ok(spirv),
            Err(failure) => failure,
        };
        let is_final = failure.is_about_the_source();
        let flags = match options.flags.trim() {
            "" => String::new(),
            flags => format!(" and the flags `{flags}`"),
        };
        error = Failure::Rejected {
            what: format!("{name} with {}{flags}", failure.program),
            log: failure.log,
        };
        if is_final {
            break;
        }
    }
    Err(error)
}
