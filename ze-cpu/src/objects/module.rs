//! Modules and their build logs.

use std::ffi::CString;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ze_sys::*;

use super::{Context, Kind, Life, Recipe};
use crate::engine::{self, BuildError, Program, Source};
use crate::error::{Error, Result};
use crate::faults;

#[derive(Debug)]
pub(crate) struct Module {
    pub life: Arc<Life>,
    pub context: Arc<Context>,
    pub has_imports: bool,
    pub recipe: Recipe,
    /// The kernels, or while imports are unresolved the build log that names them.
    kernels: Mutex<Result<Vec<Arc<engine::Kernel>>>>,
    /// The application keeps pointers to these.
    names: OnceLock<Vec<CString>>,
}

impl Module {
    /// With `must_link`, an unresolved import fails the build instead of waiting for [`Self::link`].
    pub fn build(context: Arc<Context>, recipe: Recipe, must_link: bool) -> Result<Self> {
        let kernels = match compile(&recipe) {
            Ok(program) => Ok(kernels_of(&program, 0..recipe.inputs.len())),
            Err(log) if log.is_unresolved_import() && !must_link => {
                Err(Error::new(ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED, log))
            }
            Err(log) if log.is_unresolved_import() => {
                return Err(Error::new(ZE_RESULT_ERROR_MODULE_LINK_FAILURE, log));
            }
            Err(log) => return Err(Error::new(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, log)),
        };
        Ok(Self {
            life: Life::new(Kind::Module, None),
            context,
            has_imports: kernels.is_err(),
            recipe,
            kernels: Mutex::new(kernels),
            names: OnceLock::new(),
        })
    }

    /// Builds the modules again as one program, and gives each its own kernels from that.
    pub fn link(modules: &[Arc<Self>]) -> Result {
        let mut whole = Recipe::default();
        for module in modules {
            (modules[0].context).check_owns(&module.life, &module.context)?;
            whole.extend(module.recipe.clone());
        }
        let program = compile(&whole);
        let program =
            program.map_err(|log| Error::new(ZE_RESULT_ERROR_MODULE_LINK_FAILURE, log))?;
        let mut inputs = 0..0;
        for module in modules {
            inputs = inputs.end..inputs.end + module.recipe.inputs.len();
            *module.kernels.lock() = Ok(kernels_of(&program, inputs.clone()));
        }
        Ok(())
    }

    pub fn kernel(&self, name: &[u8]) -> Result<Arc<engine::Kernel>> {
        let kernels = self.kernels.lock();
        let mut kernels = kernels.as_ref().map_err(Error::clone)?.iter();
        let kernel = kernels.find(|it| it.name().as_bytes() == name);
        kernel.cloned().ok_or_else(|| {
            let message = format!("{} has no kernel `{}`", self.life, name.escape_ascii());
            Error::new(ZE_RESULT_ERROR_INVALID_KERNEL_NAME, message)
        })
    }

    pub fn kernel_names(&self) -> Result<&[CString]> {
        let kernels = self.kernels.lock().clone()?;
        let names = kernels.iter().filter_map(|it| CString::new(it.name()).ok());
        Ok(self.names.get_or_init(|| names.collect()))
    }
}

fn compile(recipe: &Recipe) -> std::result::Result<Program, BuildError> {
    let sources = recipe.inputs.iter().map(|input| Source {
        spirv: &input.spirv,
        constants: &input.constants,
    });
    Program::build(&sources.collect::<Vec<_>>())
}

fn kernels_of(program: &Program, inputs: Range<usize>) -> Vec<Arc<engine::Kernel>> {
    let kernels = program.kernels().iter().cloned();
    kernels
        .filter(|it| inputs.contains(&it.source()) && !faults::drops_kernel(it.name()))
        .collect()
}

#[derive(Debug)]
pub(crate) struct BuildLog {
    pub life: Arc<Life>,
    pub text: String,
}

impl BuildLog {
    /// The log of a build or link: what went wrong, or nothing.
    pub fn of<T>(outcome: &Result<T>) -> Self {
        let error = outcome.as_ref().err();
        Self {
            life: Life::new(Kind::BuildLog, None),
            text: error.map(|it| it.message.clone()).unwrap_or_default(),
        }
    }
}
