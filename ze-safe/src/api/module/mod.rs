//! Modules and their kernels.
//!
//! A [`ModuleBuilder`] collects the [`BuildInputs`]. [`build`] compiles them to a [`NativeBinary`],
//! or finds one in the disk cache, and loads it as a [`Module`], from which [`Kernel`]s are created
//! by name.
//!
//! A *large* buffer is one that kernels need 64-bit offsets for, which means above 4 GiB or above
//! the device's usual limit on allocations. Such offsets make kernels slower, so a module is built
//! with them only when a launch needs that.

mod binary;
mod build;
mod builder;
mod cached;
mod capture;
mod inputs;
mod kernel;

use std::collections::HashMap;
use std::fmt;
use std::hint::cold_path;
use std::sync::{Arc, OnceLock};

pub use binary::NativeBinary;
pub use builder::ModuleBuilder;
use inputs::BuildInputs;
pub use kernel::Kernel;
use kernel::KernelInfo;
use parking_lot::RwLock;

use crate::api::launch::ExpectedArg;
use crate::api::{Buffer, Context};
use crate::core::{DroppedResource, Session, TrackedObject, block_on};
use crate::protocol::request;
use crate::report::modules::kernel_not_found;
use crate::types::{Error, Id, Result};

/// A set of kernels that have been built for a device. It comes from [`Context::module`].
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// use ze_safe::Spirv;
///
/// // SAFETY: none of the module's kernels is launched. With a worker, `trusted` is not needed.
/// let spirv = unsafe { Spirv::parse(&bytes)?.trusted() };
/// let module = context.module(&spirv)?;
/// assert_eq!(module.kernel_names().collect::<Vec<_>>(), ["saxpy"]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ze_module_handle_t")]
pub struct Module(Arc<Inner>);

struct Inner {
    context: Context,
    id: Id,
    built: NativeBinary,
    log: String,
    /// The names of the kernels that both the SPIR-V and the driver's binary have.
    names: Vec<String>,
    kernels: RwLock<HashMap<String, Arc<KernelInfo>>>,
    /// The same module built for large buffers, once a launch has needed that.
    for_large_buffers: OnceLock<Module>,
    variables: Option<GlobalVariables>,
}

/// A module's mutable program-scope variables, which keep their values from one launch to the next.
struct GlobalVariables {
    /// The generation of the session that has the variables. They are lost when that session ends.
    generation: u64,
    /// A buffer that represents the variables in hazard tracking. Each launch counts as writing it,
    /// so launches on different streams run one after another, and a failed launch poisons the
    /// variables.
    proxy: Buffer<u8>,
}

impl Module {
    /// Returns the kernel with this name. Only the first call for each name reaches the driver.
    ///
    /// # Errors
    /// [`Error::KernelNotFound`], which lists the most similar names, or [`Error::Build`] if the
    /// driver built the module but can't build this kernel.
    #[doc(alias = "zeKernelCreate")]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let known = self.0.kernels.read().get(name).cloned();
        Ok(Kernel {
            module: self.clone(),
            info: known.map_or_else(|| self.create_kernel(name), Ok)?,
        })
    }

    /// Returns the names of the module's kernels.
    #[doc(alias = "zeModuleGetKernelNames")]
    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.names.iter().map(String::as_str)
    }

    /// Returns the compiler's output, such as warnings about spilled registers.
    #[doc(alias = "zeModuleBuildLogGetString")]
    pub fn build_log(&self) -> &str {
        &self.0.log
    }

    /// Returns the module's native binary, which can be stored and later
    /// [loaded](Context::native_module) without a build.
    ///
    /// A binary that a worker built is not [trusted](NativeBinary::trusted), even if its SPIR-V
    /// was.
    #[doc(alias = "zeModuleGetNativeBinary")]
    pub fn native_binary(&self) -> NativeBinary {
        let mut binary = self.0.built.clone();
        let in_process = self.context().session().is_in_process();
        for source in &mut binary.inputs.sources {
            source.trusted &= in_process;
        }
        binary
    }

    /// Returns the module's context, set to the device that the module was built for.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// A number that no other live module has.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Whether any of its kernels may call `printf`.
    pub(crate) fn prints(&self) -> bool {
        self.0.built.inputs.prints()
    }

    fn create_kernel(&self, name: &str) -> Result<Arc<KernelInfo>> {
        let inputs = &self.0.built.inputs;
        let signature = inputs.kernels().find(|kernel| kernel.name == name);
        let Some(signature) = signature.filter(|_| self.kernel_names().any(|it| it == name)) else {
            return Err(kernel_not_found(
                name,
                self.0.names.clone(),
                signature.is_some(),
            ));
        };
        let mut kernels = self.0.kernels.write();
        if let Some(info) = kernels.get(name) {
            return Ok(Arc::clone(info));
        }
        let module = self.0.id;
        let (id, mut properties) = block_on(|wait_mode| async move {
            let call = self.0.context.shared.begin_call(wait_mode);
            let (id_guard, properties) = call
                .create(|id| request::CreateKernel { id, module, name })
                .await?;
            let mut locked = call.lock()?;
            let id = id_guard.into_id();
            if let Some(TrackedObject::Module(module)) = locked.get_mut(module) {
                module.kernels.push((id, name.into()));
            }
            call.session
                .health
                .journal
                .name_kernels(id, vec![name.into()]);
            Ok((id, properties))
        })
        .map_err(|error| build::explain_refused_kernel(error, self, name))?;
        properties.required_group_size = signature.group_size.or(properties.required_group_size);
        let info = Arc::new(KernelInfo {
            id,
            signature: signature.clone(),
            parameters: signature
                .params
                .iter()
                .map(|it| ExpectedArg::of(&it.kind))
                .collect(),
            properties,
        });
        kernels.insert(name.into(), Arc::clone(&info));
        Ok(info)
    }

    /// Returns the module to use for large buffers, and builds it if necessary.
    #[cold]
    fn for_large_buffers(&self) -> Result<&Self> {
        let mut inputs = match self.0.for_large_buffers.get() {
            Some(for_large_buffers) => return Ok(for_large_buffers),
            None if self.0.built.inputs.supports_large_buffers() => return Ok(self),
            None => self.0.built.inputs.clone(),
        };
        if inputs.has_global_variables() {
            let needs = "the module to be built from SPIR-V, since it has program-scope variables";
            return Err(Error::unsupported(
                "giving this native binary a buffer that needs 64-bit addressing",
                needs,
            ));
        }
        inputs.enable_large_buffers();
        let for_large_buffers =
            block_on(|wait_mode| Self::build(&self.0.context, inputs, wait_mode))?;
        Ok(self.0.for_large_buffers.get_or_init(|| for_large_buffers))
    }

    /// The buffer that represents the module's program-scope variables, if it has any.
    #[inline]
    pub(crate) fn variables(&self) -> Option<&Buffer<u8>> {
        self.0.variables.as_ref().map(|variables| &variables.proxy)
    }

    /// Fails if the module has program-scope variables, and they were lost in a restart before
    /// `session`.
    #[inline(always)]
    pub(crate) fn check_program_variables_not_lost(&self, session: &Session) -> Result<()> {
        match &self.0.variables {
            Some(variables) if variables.generation != session.generation => {
                cold_path();
                Err(Error::ContentsLost {
                reason:
                    "the module's program-scope variables were lost when the driver was restarted"
                        .into(),
                help:
                    "load the module again, with `context.native_module(&module.native_binary())`"
                        .into(),
            })
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.context
            .shared
            .discard(DroppedResource::Object(self.id));
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("context", self.context())
            .field("kernels", &self.0.names)
            .finish_non_exhaustive()
    }
}
