//! Compiles with clang, and then with Khronos's translator from LLVM to SPIR-V.

mod translator;
mod versions;

use std::cmp;
use std::path::PathBuf;
use std::process::Command;

use ze_spirv::Module;

use self::translator::translate;
use self::versions::Program;
use crate::child::{Job, Outcome};
use crate::error::{Failure, Result};
use crate::target::{self, Target};

/// Declares the functions of Intel's extensions that clang's header lacks.
const INTEL_HEADER: &str = include_str!("intel.h");
/// Declares the other functions of Intel's compiler.
const UNPUBLISHED_HEADER: &str = include_str!("unpublished.h");

/// The prefixes of the macros that only stand for functions, which clang doesn't define for every
/// version of OpenCL C. The other macros stand for parts of the language. Clang defines those
/// itself, in the versions that have them.
const LIBRARY_MACROS: [&str; 9] = [
    "cl_intel_",
    "cl_ext_",
    "cl_khr_subgroup_",
    "cl_khr_integer_dot_product",
    "cl_khr_extended_bit_ops",
    "cl_khr_expect_assume",
    "cl_khr_image2d_from_buffer",
    "__opencl_c_integer_dot_product_",
    "__IMAGE_SUPPORT__",
];

/// In C99, a call to a plain `inline` function that is not inlined needs a definition in another
/// file. This flag keeps the body instead.
const KEEP_INLINE: &str = "-fgnu89-inline";

/// Every version of the two programs that is on the `PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Installed {
    pub clangs: Vec<PathBuf>,
    pub translators: Vec<PathBuf>,
}

impl Installed {
    pub fn compile(&self, job: &Job<'_>) -> Result<Outcome> {
        let undefine = job.target.map(Target::undefine_others).unwrap_or_default();
        job.write_source(&format!("{INTEL_HEADER}{undefine}"))?;
        let (clang, translator) = match versions::newest_pair(self, job)? {
            Ok(pair) => pair,
            Err(failure) => return Ok(Err(failure)),
        };
        let bitcode = job.scratch.join("module.bc");
        let front_end = |level: &[&str]| {
            let mut command = clang_command(&clang, job.target);
            // This gives reports the names of variables.
            command.args(job.for_reports.then_some("-fno-discard-value-names"));
            command.args(level).args(job.flags);
            job.run(command.args(["-", "-o"]).arg(&bitcode), &bitcode)
        };
        let both_steps = |level: &[&str]| match front_end(level)? {
            Ok(_) => translate(&translator, job, &bitcode),
            failed => Ok(failed),
        };

        if let Err(first) = front_end(&["-O2"])? {
            job.write_source(&format!("{INTEL_HEADER}{UNPUBLISHED_HEADER}{undefine}"))?;
            if let Err(second) = front_end(&["-O2"])? {
                // Whichever header doesn't suit the source adds errors that aren't the user's.
                return Ok(Err(cmp::min_by_key(first, second, |it| it.count_errors())));
            }
        }
        let mut outcome = translate(&translator, job, &bitcode);
        // The flag also exports every `inline` function, and two modules that share one can then
        // no longer be linked. So it is used only if it removes an import.
        if let Ok(Ok(spirv)) = &outcome
            && let imports @ 1.. = count_imports(spirv)
        {
            match both_steps(&["-O2", KEEP_INLINE]) {
                Ok(Ok(kept)) if count_imports(&kept) >= imports => {}
                other => outcome = other,
            }
        }
        match outcome {
            // The optimiser can emit what SPIR-V lacks, such as 2-bit integers for a `switch`. Try
            // again without it, since the driver optimises the code anyway.
            Ok(Err(_)) | Err(Failure::Died { ending: Ok(_), .. }) => {
                both_steps(&["-O0", "-Xclang", "-disable-O0-optnone", KEEP_INLINE])
            }
            done => done,
        }
    }
}

fn clang_command(clang: &Program, target: Option<Target>) -> Command {
    let mut command = Command::new(&clang.path);
    command
        .args(["-x", "cl", "-target", "spir64", "-emit-llvm", "-c"])
        .args(["-fno-crash-diagnostics", "-fno-color-diagnostics"])
        // Clang's built-in declarations lack Intel's functions, so use its header, which has some.
        .args(["-cl-no-stdinc", "-Xclang", "-finclude-default-header"])
        // The version of OpenCL that the device implements. Clang leaves it to a driver to define.
        .arg("-D__OPENCL_VERSION__=300");
    // These two versions default to opaque pointers, before their translators were ready for them.
    if matches!(clang.version, 15 | 16) {
        command.args(["-Xclang", "-no-opaque-pointers"]);
    }
    // `-cl-ext` decides what the language has, and so the type of `0.1`.
    let macros = target::macros_to_define(target);
    if target.is_some() {
        let enabled: String = macros.iter().map(|name| format!(",+{name}")).collect();
        command.args(["-Xclang", &format!("-cl-ext=-all{enabled}")]);
    }
    let is_ours = |name: &&str| LIBRARY_MACROS.iter().any(|it| name.starts_with(it));
    command.args(
        macros
            .into_iter()
            .filter(is_ours)
            .map(|name| format!("-D{name}")),
    );
    command
}

fn count_imports(spirv: &[u8]) -> usize {
    Module::parse(spirv).map_or(0, |module| module.imports().len())
}
