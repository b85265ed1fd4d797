//! One function of a module.

use std::fmt;
use std::sync::Arc;

use crate::api::launch::Expects;
use crate::api::{Context, Grid, Module};
use crate::protocol::request;
use crate::types::info::KernelProperties;
use crate::types::{Engine, Error, Id, Result};

/// A function that can be [launched](crate::Stream::launch). It holds no arguments, so any number
/// of threads and streams can share it.
#[derive(Clone)]
#[doc(alias = "ze_kernel_handle_t", alias = "CudaFunction")]
pub struct Kernel {
    pub(super) module: Module,
    pub(super) info: Arc<KernelInfo>,
}

pub(super) struct KernelInfo {
    pub(super) id: Id,
    pub(super) signature: ze_spirv::Kernel,
    pub(super) parameters: Box<[Expects]>,
    pub(super) properties: KernelProperties,
}

impl Kernel {
    /// Its name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.info.signature.name
    }

    /// What it needs, and the groups that it allows.
    #[doc(alias = "zeKernelGetProperties")]
    #[inline]
    pub fn properties(&self) -> &KernelProperties {
        &self.info.properties
    }

    /// Its module.
    #[inline]
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The group size that a launch on these work items gets if it names none.
    #[doc(alias = "zeKernelSuggestGroupSize")]
    pub fn suggest_group_size(&self, work_items: impl Into<Grid>) -> Result<[usize; 3]> {
        let global = work_items.into().global(self.name())?.map(|n| n.max(1));
        let size = match self.properties().required_group_size {
            Some(size) => size,
            None => {
                let request = request::SuggestGroupSize {
                    kernel: self.info.id,
                    global,
                };
                self.module
                    .context()
                    .shared
                    .runtime
                    .session()
                    .request_blocking(request)?
            }
        };
        Ok(size.map(|n| n as usize))
    }

    #[inline]
    pub(crate) fn signature(&self) -> &ze_spirv::Kernel {
        &self.info.signature
    }

    #[inline]
    pub(crate) fn parameters(&self) -> &[Expects] {
        &self.info.parameters
    }

    /// The driver's kernel for a launch, which may have a buffer above 4 GiB.
    #[inline(always)]
    pub(crate) fn id(&self, large: bool) -> Result<Id> {
        if large {
            return self.wide_id();
        }
        Ok(self.info.id)
    }

    #[cold]
    fn wide_id(&self) -> Result<Id> {
        Ok(self.module.wide()?.kernel(self.name())?.info.id)
    }

    #[inline(always)]
    pub(crate) fn check_runs_on(&self, context: &Context, engine: Engine) -> Result<()> {
        if engine == Engine::Compute && self.module.context().is(context) {
            return Ok(());
        }
        self.check_runs_elsewhere(context, engine)
    }

    fn check_runs_elsewhere(&self, context: &Context, engine: Engine) -> Result<()> {
        let home = self.module.context();
        context.check_owns(home, "kernel")?;
        if engine != Engine::Compute {
            return Err(Error::invalid(
                format!("can't launch `{}` on a copy engine", self.name()),
                "use the compute engine",
            ));
        }
        if !context.device.is_within(&home.device) {
            let problem = format!(
                "`{}` was built for {}, and can't run on {}",
                self.name(),
                home.device.name(),
                context.device.name()
            );
            return Err(Error::invalid(problem, "build the module for each device"));
        }
        Ok(())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel")
            .field(&format_args!("{}", self.signature()))
            .finish()
    }
}
