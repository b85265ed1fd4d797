//! Kernels, and the check that a kernel can run on a given stream.

use std::fmt;
use std::sync::Arc;

use crate::api::launch::ExpectedArg;
use crate::api::{Context, Grid, Module};
use crate::protocol::request;
use crate::types::info::{KernelProperties, Signature};
use crate::types::{Engine, Error, Id, Result};

/// A function of a [`Module`] that can be [launched](crate::Stream::launch).
///
/// Unlike a kernel in the C API, it stores no arguments, so any number of threads and streams can
/// share it.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// # // SAFETY: every launch in this example stays within its buffers.
/// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
/// // kernel void saxpy(float a, global const float* x, global float* y, uint n)
/// let saxpy = context.module(&spirv)?.kernel("saxpy")?;
/// let x = stream.upload(&[1.0f32; 64])?;
/// let y = stream.upload(&[2.0f32; 64])?;
/// stream.launch(&saxpy, 64, (3.0f32, &x, &y, 64u32))?;
/// assert_eq!(stream.download(&y)?, [5.0; 64]);
///
/// // Each launch is checked against the signature, so an `f64` can't be passed as a `float`.
/// let wrong = stream.launch(&saxpy, 64, (3.0f64, &x, &y, 64u32));
/// assert!(matches!(wrong, Err(ze_safe::Error::Argument { position: 0, .. })));
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ze_kernel_handle_t", alias = "CudaFunction")]
pub struct Kernel {
    pub(super) module: Module,
    pub(super) info: Arc<KernelInfo>,
}

/// The data that all handles to one kernel share.
pub(super) struct KernelInfo {
    pub(super) id: Id,
    pub(super) signature: Signature,
    pub(super) parameters: Box<[ExpectedArg]>,
    pub(super) properties: KernelProperties,
}

impl Kernel {
    /// Returns the kernel's name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.info.signature.name
    }

    /// Returns the kernel's parameters, and the group and sub-group sizes that it requires.
    ///
    /// # Examples
    /// ```
    /// # #[cfg(feature = "cpu")] {
    /// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
    /// # let context = runtime.default_device()?.context()?;
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
    /// # let bytes = std::fs::read(path).unwrap();
    /// # // SAFETY: this example launches nothing.
    /// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
    /// use ze_safe::info::{ParamKind, Type};
    ///
    /// let saxpy = context.module(&spirv)?.kernel("saxpy")?;
    /// let signature = saxpy.signature();
    /// assert_eq!(signature.params[0].kind, ParamKind::Value(Type::Float { bits: 32 }));
    /// assert!(matches!(signature.params[2].kind, ParamKind::Buffer { written: true, .. }));
    /// println!("{signature}"); // saxpy(f32 a, global const f32* x, global f32* y, i32 n)
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    #[inline]
    pub fn signature(&self) -> &Signature {
        &self.info.signature
    }

    /// Returns the kernel's memory use and its limits on group sizes.
    #[doc(alias = "zeKernelGetProperties")]
    #[inline]
    pub fn properties(&self) -> &KernelProperties {
        &self.info.properties
    }

    /// Returns the module that the kernel belongs to.
    #[inline]
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Returns the group size that a launch on these work items uses if its grid doesn't specify
    /// one.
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
                self.module.context().session().request_blocking(request)?
            }
        };
        Ok(size.map(|n| n as usize))
    }

    #[inline]
    pub(crate) fn parameters(&self) -> &[ExpectedArg] {
        &self.info.parameters
    }

    /// Returns the id of the kernel to launch. `large` says that one of the launch's buffers needs
    /// 64-bit addressing. The id is then that of the same kernel in a second build of the module,
    /// which supports such buffers. The first such call blocks while that build is made.
    #[inline(always)]
    pub(crate) fn id_for_launch(&self, large: bool) -> Result<Id> {
        if large {
            return self.id_for_large_buffers();
        }
        Ok(self.info.id)
    }

    #[cold]
    fn id_for_large_buffers(&self) -> Result<Id> {
        let module = self.module.for_large_buffers()?;
        Ok(module.kernel(self.name())?.info.id)
    }

    /// Fails unless the kernel can be launched on this engine of the context's device. The fast
    /// path is a launch on the device that the module was built for.
    #[inline(always)]
    pub(crate) fn check_runs_on(&self, context: &Context, engine: Engine) -> Result<()> {
        if engine == Engine::Compute && self.module.context().is_same(context) {
            return Ok(());
        }
        self.check_runs_on_slow(context, engine)
    }

    #[cold]
    fn check_runs_on_slow(&self, context: &Context, engine: Engine) -> Result<()> {
        let owner = self.module.context();
        context.check_owns(owner, "kernel")?;
        if engine != Engine::Compute {
            return Err(Error::invalid(
                format!("can't launch `{}` on a copy engine", self.name()),
                "use the compute engine",
            ));
        }
        if !context.device.is_within(&owner.device) {
            let problem = format!(
                "`{}` was built for {}, and can't run on {}",
                self.name(),
                owner.device.name(),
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
