//! Modules and their build logs.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ze_sys::*;

use super::ModuleSource;
use crate::device::Device;
use crate::engine::{self, BuildError, EntryPoint, Program, Source};
use crate::error::{Error, Result};
use crate::faults;
use crate::lifetime::{Kind, Lifetime};
use crate::settings::settings;
use crate::work::Context;

#[derive(Debug)]
pub(crate) struct Module {
    pub lifetime: Arc<Lifetime>,
    pub context: Arc<Context>,
    pub device: Device,
    pub has_imports: bool,
    pub source: Arc<ModuleSource>,
    /// The compiled code. While imports are unresolved, this is an error whose message names them.
    built: Mutex<Result<Arc<Compiled>>>,
    /// The kernels' names. `zeModuleGetKernelNames` returns pointers into them, so they never
    /// change.
    names: OnceLock<Vec<CString>>,
    /// The addresses of the variables that the application has asked for.
    variables: Mutex<BTreeSet<usize>>,
}

/// A program, and those of its kernels that belong to one module.
#[derive(Debug)]
struct Compiled {
    program: Arc<Program>,
    /// The inputs of the whole program, including the other modules that were linked into it.
    source: Arc<ModuleSource>,
    kernels: Vec<EntryPoint>,
}

impl Compiled {
    fn new(program: &Arc<Program>, source: &Arc<ModuleSource>, inputs: &Range<usize>) -> Arc<Self> {
        let kernels = (program.entry_points().iter())
            .filter(|it| inputs.contains(&it.source) && !faults::drops_kernel(&it.name))
            .cloned()
            .collect();
        Arc::new(Self {
            program: program.clone(),
            source: source.clone(),
            kernels,
        })
    }
}

impl Module {
    /// Builds a module. If `must_link` is set, an unresolved import fails the build. Otherwise the
    /// module is unusable until [`Self::link`] resolves the import.
    pub fn build(
        context: Arc<Context>,
        device: Device,
        source: ModuleSource,
        must_link: bool,
    ) -> Result<Self> {
        let (inputs, source) = (0..source.inputs.len(), Arc::new(source));
        let built = match compile(&source) {
            Ok(program) => Ok(Compiled::new(&program, &source, &inputs)),
            Err(log) if log.is_unresolved_import() && !must_link => {
                Err(Error::new(ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED, log))
            }
            Err(log) if log.is_unresolved_import() => {
                return Err(Error::new(ZE_RESULT_ERROR_MODULE_LINK_FAILURE, log));
            }
            Err(log) => return Err(Error::new(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, log)),
        };
        Ok(Self {
            lifetime: Lifetime::new(Kind::Module, None),
            context,
            device,
            has_imports: built.is_err(),
            source,
            built: Mutex::new(built),
            names: OnceLock::new(),
            variables: Mutex::default(),
        })
    }

    /// The size in bytes of a specialisation constant of a module that is about to be built.
    pub fn constant_size(spirv: &[u8], id: u32) -> Result<usize> {
        engine::constant_size(spirv, id).ok_or_else(|| {
            // The lookup also fails if the SPIR-V is invalid. In that case the build log is the
            // more useful error.
            let constants = &[];
            let log = match Program::build(&[Source { spirv, constants }], settings().checks) {
                Err(log) if !log.is_unresolved_import() => log.to_string(),
                _ => format!("the module has no specialisation constant with id {id}"),
            };
            Error::new(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, log)
        })
    }

    /// Builds the modules again as one program, and gives each module its own kernels from that
    /// program.
    pub fn link(modules: &[Arc<Self>]) -> Result {
        let mut whole = ModuleSource::default();
        for module in modules {
            (modules[0].context).check_owns(&module.lifetime, &module.context)?;
            whole.extend(ModuleSource::clone(&module.source));
        }
        let whole = Arc::new(whole);
        let failure = |log| Error::new(ZE_RESULT_ERROR_MODULE_LINK_FAILURE, log);
        let program = compile(&whole).map_err(failure)?;
        let mut inputs = 0..0;
        for module in modules {
            inputs = inputs.end..inputs.end + module.source.inputs.len();
            *module.built.lock() = Ok(Compiled::new(&program, &whole, &inputs));
        }
        Ok(())
    }

    fn built(&self) -> Result<Arc<Compiled>> {
        self.built.lock().clone()
    }

    /// After linking, the binary also contains every module that this one was linked with.
    pub fn native_binary(&self) -> Vec<u8> {
        match self.built() {
            Ok(built) => built.source.to_binary(),
            Err(_) => self.source.to_binary(),
        }
    }

    pub fn kernel(&self, name: &[u8]) -> Result<Arc<engine::Kernel>> {
        let built = self.built()?;
        let kernel = built.kernels.iter().find(|it| it.name.as_bytes() == name);
        let entry_point = kernel.ok_or_else(|| {
            let message = format!("{} has no kernel `{}`", self.lifetime, name.escape_ascii());
            Error::new(ZE_RESULT_ERROR_INVALID_KERNEL_NAME, message)
        })?;
        let refusal = |log| Error::new(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, log);
        entry_point.kernel.clone().map_err(refusal)
    }

    pub fn kernel_names(&self) -> Result<&[CString]> {
        let built = self.built()?;
        let names = built.kernels.iter().map(|it| CString::new(&*it.name));
        Ok(self.names.get_or_init(|| names.flatten().collect()))
    }

    /// The address and size of a program-scope variable.
    pub fn variable(&self, name: &str) -> Result<(usize, usize)> {
        let region = self.built()?.program.global(name).ok_or_else(|| {
            let message = format!("{} has no variable `{name}`", self.lifetime);
            Error::new(ZE_RESULT_ERROR_INVALID_GLOBAL_NAME, message)
        })?;
        let size = region.size();
        let address = (self.context.memory).expose_variable(&self.lifetime, self.device, region);
        self.variables.lock().insert(address);
        Ok((address, size))
    }

    pub fn free_variables(&self) -> Result {
        let (memory, addresses) = (&self.context.memory, self.variables.lock());
        let mut variables = addresses.iter().filter_map(|&it| memory.find(it));
        variables.try_for_each(|variable| memory.free(&variable))
    }
}

fn compile(source: &ModuleSource) -> std::result::Result<Arc<Program>, BuildError> {
    let sources = source.inputs.iter().map(|input| Source {
        spirv: &input.spirv,
        constants: &input.constants,
    });
    Program::build(&sources.collect::<Vec<_>>(), settings().checks).map(Arc::new)
}

#[derive(Debug)]
pub(crate) struct BuildLog {
    pub lifetime: Arc<Lifetime>,
    pub text: String,
}

impl BuildLog {
    /// Makes the log of a build or a link. It holds the error message, and is empty on success.
    pub fn of<T>(outcome: &Result<T>) -> Self {
        let error = outcome.as_ref().err();
        Self {
            lifetime: Lifetime::new(Kind::BuildLog, None),
            text: error.map(|it| it.message.clone()).unwrap_or_default(),
        }
    }
}
