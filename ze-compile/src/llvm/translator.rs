//! Translates bitcode to the lowest version of SPIR-V that can hold it.

use std::path::Path;
use std::process::Command;

use ze_spirv::Module;

use super::versions::Program;
use crate::child::{CompilerFailure, Job, Outcome};
use crate::error::{Failure, Result};

/// Every Level Zero driver reads SPIR-V 1.2. Within that limit, the translator itself picks the
/// lowest version.
const BASE_MINOR_VERSION: u8 = 2;

/// The SPIR-V extensions that the translator may use, each with the first version of the translator
/// to know it. Only a source's own calls bring them in. By default, the translator would also use
/// extensions that crash drivers, such as integers of any width.
const EXTENSIONS: [(&str, u32); 9] = [
    ("SPV_INTEL_subgroups", 0),
    ("SPV_INTEL_media_block_io", 0),
    ("SPV_EXT_shader_atomic_float_add", 0),
    ("SPV_EXT_shader_atomic_float_min_max", 0),
    ("SPV_INTEL_bfloat16_conversion", 14),
    ("SPV_KHR_bit_instructions", 14),
    ("SPV_KHR_integer_dot_product", 14),
    ("SPV_INTEL_split_barrier", 16),
    ("SPV_EXT_shader_atomic_float16_add", 18),
];

pub(super) fn translate(translator: &Program, job: &Job<'_>, bitcode: &Path) -> Result<Outcome> {
    let run = |minor| run(translator, job, bitcode, minor);
    let succeeds = |minor| match run(Some(minor)) {
        Ok(Ok(spirv)) => Ok(Some(spirv)),
        // Some translators abort when they need a later version.
        Ok(Err(_)) | Err(Failure::Died { ending: Ok(_), .. }) => Ok(None),
        Err(hang) => Err(hang),
    };
    if let Some(spirv) = succeeds(BASE_MINOR_VERSION)? {
        return Ok(Ok(spirv));
    }
    // With no limit, the translator also raises the version for optional decorations.
    let unlimited = match run(None)? {
        Ok(spirv) => spirv,
        failed => return Ok(failed),
    };
    let highest = Module::parse(&unlimited).map_or(0, |module| module.version().1);
    for minor in BASE_MINOR_VERSION + 1..highest {
        if let Some(spirv) = succeeds(minor)? {
            return Ok(Ok(spirv));
        }
    }
    Ok(Ok(unlimited))
}

fn run(translator: &Program, job: &Job<'_>, bitcode: &Path, minor: Option<u8>) -> Result<Outcome> {
    let known = EXTENSIONS.iter().filter(|it| translator.version >= it.1);
    let extensions: String = known.map(|it| format!(",+{}", it.0)).collect();
    let module = job.scratch.join("module.spv");
    let mut command = Command::new(&translator.path);
    command
        .args(minor.map(|minor| format!("--spirv-max-version=1.{minor}")))
        .arg(format!("--spirv-ext=-all{extensions}"))
        .args([bitcode, "-o".as_ref(), &module]);
    match job.run(&mut command, &module) {
        // The translator may abort after it has explained what it doesn't support.
        Err(Failure::Died {
            program,
            log,
            ending: Ok(_),
            ..
        }) if is_refusal(&log) => Ok(Err(CompilerFailure { program, log })),
        other => other,
    }
}

/// Whether the log starts with one of the translator's error codes, such as `RequiresExtension:`.
fn is_refusal(log: &str) -> bool {
    let kinds = ["Requires", "Invalid", "Unsupported", "Unimplemented"];
    kinds.iter().any(|kind| log.starts_with(kind))
}
