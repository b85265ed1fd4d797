//! The FILE argument of `inspect`, `build` and `run`, and the flags for building it.

use std::path::PathBuf;

use ze_compile::__private::read_file;
use ze_safe::{CompileOptions, Context, Device, Module, Spirv};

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
    /// Reads the module, or compiles it for no device.
    pub fn load(&self) -> Result<Spirv, Failure> {
        match self.is_source() {
            true => Ok(Spirv::compile_file(&self.file, self.options())?),
            false => self.read_spirv(),
        }
    }

    /// Reads the module, or compiles it for the device that `open` gives. Opening a device takes
    /// time and may fail, so a file that can't be read is reported first.
    pub fn load_for(
        &self,
        open: impl FnOnce() -> Result<Device, Failure>,
    ) -> Result<(Spirv, Device), Failure> {
        if !self.is_source() || !self.file.exists() {
            return Ok((self.load()?, open()?));
        }
        let device = open()?;
        let options = self.options().device(&device);
        Ok((Spirv::compile_file(&self.file, options)?, device))
    }

    fn is_source(&self) -> bool {
        has_extension(&self.file, "cl")
    }

    fn options(&self) -> CompileOptions {
        self.options.as_deref().unwrap_or_default().into()
    }

    fn read_spirv(&self) -> Result<Spirv, Failure> {
        let name = self.file.display();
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
