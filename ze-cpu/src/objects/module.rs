//! Modules and their build logs.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ze_sys::*;

use super::Recipe;
use crate::device::Device;
use crate::engine::{self, BuildError, Program, Source};
use crate::error::{Error, Result};
use crate::faults;
use crate::life::{Kind, Life};
use crate::work::Context;

#[derive(Debug)]
pub(crate) struct Module {
    pub life: Arc<Life>,
    pub context: Arc<Context>,
    pub device: Device,
    pub has_imports: bool,
    pub recipe: Arc<Recipe>,
    /// While imports are unresolved, the error has the build log that names them.
    built: Mutex<Result<Arc<Built>>>,
    /// The application keeps pointers to these.
    names: OnceLock<Vec<CString>>,
    /// The addresses of the variables that the application has asked for.
    variables: Mutex<BTreeSet<usize>>,
}

/// A program, and those of its kernels that belong to one module.
#[derive(Debug)]
struct Built {
    program: Arc<Program>,
    /// That of the whole program.
    recipe: Arc<Recipe>,
    kernels: Vec<Arc<engine::Kernel>>,
}

impl Built {
    fn new(program: Arc<Program>, recipe: Arc<Recipe>, inputs: Range<usize>) -> Arc<Self> {
        let kernels = (program.kernels().iter())
            .filter(|it| inputs.contains(&it.source()) && !faults::drops_kernel(it.name()))
            .cloned()
            .collect();
        Arc::new(Self {
            program,
            recipe,
            kernels,
        })
    }
}

impl Module {
    /// With `must_link`, an unresolved import fails the build, rather than wait for [`Self::link`].
    pub fn build(
        context: Arc<Context>,
        device: Device,
        recipe: Recipe,
        must_link: bool,
    ) -> Result<Self> {
        let recipe = Arc::new(recipe);
        let built = match compile(&recipe) {
            Ok(program) => Ok(Built::new(program, recipe.clone(), 0..recipe.inputs.len())),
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
            device,
            has_imports: built.is_err(),
            recipe,
            built: Mutex::new(built),
            names: OnceLock::new(),
            variables: Mutex::default(),
        })
    }

    /// The size in bytes of a specialisation constant of a module that is about to be built.
    pub fn constant_size(spirv: &[u8], id: u32) -> Result<usize> {
        engine::constant_size(spirv, id).ok_or_else(|| {
            // A module that can't be read has no constants, but that is not what is wrong with it.
            let constants = &[];
            let log = match Program::build(&[Source { spirv, constants }]) {
                Err(log) if !log.is_unresolved_import() => log.to_string(),
                _ => format!("the module has no specialisation constant with id {id}"),
            };
            Error::new(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, log)
        })
    }

    /// Builds the modules again as one program, and gives each its own kernels from that.
    pub fn link(modules: &[Arc<Self>]) -> Result {
        let mut whole = Recipe::default();
        for module in modules {
            (modules[0].context).check_owns(&module.life, &module.context)?;
            whole.extend(Recipe::clone(&module.recipe));
        }
        let whole = Arc::new(whole);
        let failure = |log| Error::new(ZE_RESULT_ERROR_MODULE_LINK_FAILURE, log);
        let program = compile(&whole).map_err(failure)?;
        let mut inputs = 0..0;
        for module in modules {
            inputs = inputs.end..inputs.end + module.recipe.inputs.len();
            *module.built.lock() = Ok(Built::new(program.clone(), whole.clone(), inputs.clone()));
        }
        Ok(())
    }

    fn built(&self) -> Result<Arc<Built>> {
        self.built.lock().clone()
    }

    /// Once the module is linked, its binary holds all that it was linked with.
    pub fn native_binary(&self) -> Vec<u8> {
        match self.built() {
            Ok(built) => built.recipe.to_binary(),
            Err(_) => self.recipe.to_binary(),
        }
    }

    pub fn kernel(&self, name: &[u8]) -> Result<Arc<engine::Kernel>> {
        let built = self.built()?;
        let kernel = built.kernels.iter().find(|it| it.name().as_bytes() == name);
        kernel.cloned().ok_or_else(|| {
            let message = format!("{} has no kernel `{}`", self.life, name.escape_ascii());
            Error::new(ZE_RESULT_ERROR_INVALID_KERNEL_NAME, message)
        })
    }

    pub fn kernel_names(&self) -> Result<&[CString]> {
        let built = self.built()?;
        let names = built.kernels.iter().map(|it| CString::new(it.name()));
        Ok(self.names.get_or_init(|| names.flatten().collect()))
    }

    /// The address and size of a program-scope variable.
    pub fn variable(&self, name: &str) -> Result<(usize, usize)> {
        let region = self.built()?.program.global(name).ok_or_else(|| {
            let message = format!("{} has no variable `{name}`", self.life);
            Error::new(ZE_RESULT_ERROR_INVALID_GLOBAL_NAME, message)
        })?;
        let size = region.size();
        let address = (self.context.memory).expose_variable(&self.life, self.device, region);
        self.variables.lock().insert(address);
        Ok((address, size))
    }

    pub fn free_variables(&self) -> Result {
        let (memory, addresses) = (&self.context.memory, self.variables.lock());
        let mut variables = addresses.iter().filter_map(|&it| memory.find(it));
        variables.try_for_each(|variable| memory.free(&variable))
    }
}

fn compile(recipe: &Recipe) -> std::result::Result<Arc<Program>, BuildError> {
    let sources = recipe.inputs.iter().map(|input| Source {
        spirv: &input.spirv,
        constants: &input.constants,
    });
    Program::build(&sources.collect::<Vec<_>>()).map(Arc::new)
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
