//! Kernels, from SPIR-V to something that can be launched.

mod binary;
mod build;
mod builder;
mod cached;
mod kernel;
mod recipe;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

pub use binary::NativeBinary;
pub use builder::ModuleBuilder;
pub use kernel::Kernel;
use kernel::KernelInfo;
use parking_lot::RwLock;
use recipe::Recipe;

use crate::api::launch::Expects;
use crate::api::{Buffer, Context};
use crate::core::{DroppedResource, Session, TrackedObject, block_on};
use crate::protocol::request;
use crate::types::{Error, Id, Result};

/// How many names [`Error::KernelNotFound`] suggests.
const SUGGESTIONS: usize = 3;
/// How much of each name is compared. Mangled names run to thousands of characters.
const COMPARED: usize = 256;

/// Kernels that have been built for a device.
#[derive(Clone)]
#[doc(alias = "ze_module_handle_t")]
pub struct Module(Arc<Inner>);

struct Inner {
    context: Context,
    id: Id,
    built: NativeBinary,
    log: String,
    /// The kernels that the build kept.
    names: Vec<String>,
    kernels: RwLock<HashMap<String, Arc<KernelInfo>>>,
    /// The same module, built for buffers above 4 GiB, which makes kernels slower.
    wide: OnceLock<Module>,
    variables: Option<Variables>,
}

/// What lasts in a module from one launch to the next.
struct Variables {
    /// The session whose end loses them.
    generation: u64,
    /// Stands for them in tracking. Each launch counts as writing it, so streams take turns, and a
    /// failed launch sticks.
    proxy: Buffer<u8>,
}

impl Module {
    /// The kernel of this name. After the first time, this is a local look-up.
    ///
    /// # Errors
    /// [`Error::KernelNotFound`], with the nearest names.
    #[doc(alias = "zeKernelCreate")]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let known = self.0.kernels.read().get(name).cloned();
        Ok(Kernel {
            module: self.clone(),
            info: known.map_or_else(|| self.create_kernel(name), Ok)?,
        })
    }

    /// The names of its kernels.
    #[doc(alias = "zeModuleGetKernelNames")]
    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.names.iter().map(String::as_str)
    }

    /// What the compiler said, such as warnings about spilled registers.
    #[doc(alias = "zeModuleBuildLogGetString")]
    pub fn build_log(&self) -> &str {
        &self.0.log
    }

    /// The module as it was built, to store and to [load](Context::native_module) without a build.
    ///
    /// A worker's is not [trusted](NativeBinary::trusted), whatever its SPIR-V was.
    #[doc(alias = "zeModuleGetNativeBinary")]
    pub fn native_binary(&self) -> NativeBinary {
        let mut binary = self.0.built.clone();
        let in_process = self.0.context.shared.runtime.session().is_in_process();
        for source in &mut binary.recipe.sources {
            source.trusted &= in_process;
        }
        binary
    }

    /// Its context, on the device that it was built for.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn create_kernel(&self, name: &str) -> Result<Arc<KernelInfo>> {
        let signature = self
            .0
            .built
            .recipe
            .kernels()
            .find(|kernel| kernel.name == name);
        let Some(signature) = signature.filter(|_| self.kernel_names().any(|it| it == name)) else {
            return Err(Error::KernelNotFound {
                name: name.into(),
                nearest: self.nearest(name),
                dropped: signature.is_some(),
            });
        };
        let mut kernels = self.0.kernels.write();
        if let Some(info) = kernels.get(name) {
            return Ok(Arc::clone(info));
        }
        let module = self.0.id;
        let (id, mut properties) = block_on(|wait_mode| async move {
            let call = self.0.context.shared.call(wait_mode);
            let (owned, properties) = call
                .create(|id| request::CreateKernel { id, module, name })
                .await?;
            let mut locked = call.lock()?;
            let id = owned.into_id();
            if let Some(TrackedObject::Module(module)) = locked.get_mut(module) {
                module.kernels.push((id, name.into()));
            }
            call.session
                .health
                .journal
                .name_kernels(id, vec![name.into()]);
            Ok((id, properties))
        })?;
        properties.required_group_size = signature.group_size.or(properties.required_group_size);
        let info = Arc::new(KernelInfo {
            id,
            signature: signature.clone(),
            parameters: signature
                .params
                .iter()
                .map(|it| Expects::of(&it.kind))
                .collect(),
            properties,
        });
        kernels.insert(name.into(), Arc::clone(&info));
        Ok(info)
    }

    /// The names that contain `wanted`, as a mangled one does, and then the most similar.
    fn nearest(&self, wanted: &str) -> Vec<String> {
        let start = |name: &str| {
            name.chars()
                .take(COMPARED)
                .collect::<String>()
                .to_lowercase()
        };
        let part = start(wanted);
        let mut names = self.0.names.clone();
        names.sort_by_cached_key(|name| {
            (
                !name.to_lowercase().contains(&part),
                strsim::osa_distance(&start(name), &part),
            )
        });
        names.truncate(SUGGESTIONS);
        names
    }

    /// The module to use for buffers above 4 GiB.
    #[cold]
    fn wide(&self) -> Result<&Self> {
        let mut recipe = match self.0.wide.get() {
            Some(wide) => return Ok(wide),
            None if self.0.built.recipe.is_wide() => return Ok(self),
            None => self.0.built.recipe.clone(),
        };
        if recipe.has_state() {
            let needs = "the module to be built from SPIR-V, since it has program-scope variables";
            return Err(Error::unsupported(
                "giving this native binary a buffer above 4 GiB",
                needs,
            ));
        }
        recipe.widen();
        let wide = block_on(|wait_mode| Self::build(&self.0.context, recipe, wait_mode))?;
        Ok(self.0.wide.get_or_init(|| wide))
    }

    /// The buffer that stands for its variables, if it has any.
    #[inline]
    pub(crate) fn variables(&self) -> Option<&Buffer<u8>> {
        self.0.variables.as_ref().map(|variables| &variables.proxy)
    }

    /// Refuses a module whose variables are not those of `session`.
    #[inline]
    pub(crate) fn check_state(&self, session: &Session) -> Result<()> {
        match &self.0.variables {
            Some(variables) if variables.generation != session.generation => Err(Error::ContentsLost {
                reason:
                    "the module's program-scope variables were in the driver when it was restarted"
                        .into(),
                help:
                    "load the module again, with `context.native_module(&module.native_binary())`"
                        .into(),
            }),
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
