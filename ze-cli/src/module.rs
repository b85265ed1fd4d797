//! The FILE argument of `inspect`, `build` and `run`, and the flags for building it.

use std::path::PathBuf;

use ze_safe::__private::read_file;
use ze_safe::{Context, Module, Spirv};

use crate::data::has_extension;
use crate::failure::{Failure, InputError};

/// The largest module that `ze-spirv` accepts, in bytes.
const LARGEST_MODULE: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct ModuleFile {
    /// The module: OpenCL C if its name ends in `.cl`, and otherwise SPIR-V
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub file: PathBuf,
    /// Flags for the OpenCL C compiler, such as "-DN=4 -I include"
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    options: Option<String>,
}

impl ModuleFile {
    /// Reads the module, or compiles it.
    pub fn load(&self) -> Result<Spirv, Failure> {
        let name = self.file.display();
        if has_extension(&self.file, "cl") {
            let options = self.options.as_deref().unwrap_or_default();
            return Ok(Spirv::compile_file(&self.file, options)?);
        }
        if self.options.is_some() {
            let problem = format!("`--options` is for OpenCL C, and {name} doesn't end in `.cl`");
            return Err(InputError::new(problem, "give the driver's flags with `--flags`").into());
        }
        let bytes = read_file(&self.file, LARGEST_MODULE).map_err(|error| {
            InputError::new(
                format!("could not read {name}: {error}"),
                "give a `.spv` or `.cl` file",
            )
        })?;
        Ok(Spirv::parse(&bytes)?)
    }
}

#[derive(clap::Args)]
pub struct BuildFlags {
    /// Flags for the driver's compiler, such as -ze-opt-disable
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    flags: Option<String>,
}

impl BuildFlags {
    pub fn build(&self, context: &Context, spirv: &Spirv) -> ze_safe::Result<Module> {
        context
            .module_builder(spirv)
            .flags(self.flags.as_deref().unwrap_or_default())
            .build()
    }
}
