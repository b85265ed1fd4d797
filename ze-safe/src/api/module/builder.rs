//! Building a module with flags, specialisation constants or other modules to link.

use super::BuildInputs;
use crate::api::{Arg, Context, Module};
use crate::core::block_on;
use crate::protocol::WaitMode;
use crate::toolchain::Spirv;
use crate::types::{Error, Result};

/// Builds a module with flags, specialisation constants or other modules to link. It comes from
/// [`Context::module_builder`].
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
/// let module = context.module_builder(&spirv).flags("-ze-opt-disable").build()?;
/// assert_eq!(module.kernel("saxpy")?.name(), "saxpy");
///
/// // Constants are checked against the SPIR-V, and this module has none.
/// let error = context.module_builder(&spirv).constant(7, 64u32).build().unwrap_err();
/// assert!(error.to_string().contains("no specialisation constant 7"));
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "ze_module_desc_t")]
#[must_use]
pub struct ModuleBuilder {
    context: Context,
    inputs: BuildInputs,
    constants: Vec<(u32, Arg<'static>)>,
}

impl ModuleBuilder {
    pub(crate) fn new(context: &Context, spirv: &Spirv) -> Self {
        Self {
            context: context.clone(),
            inputs: BuildInputs::new(spirv),
            constants: Vec::new(),
        }
    }

    /// Adds flags for the driver's compiler, such as `-ze-opt-disable`.
    ///
    /// You don't need to pass the flag for buffers above 4 GiB. The first launch that uses such a
    /// buffer builds the module a second time, with that flag.
    pub fn flags(mut self, flags: &str) -> Self {
        self.inputs.add_flags(flags);
        self
    }

    /// Sets the specialisation constant with this id. The value is a number or a `bool`, and has to
    /// match the constant's type.
    #[doc(alias = "ze_module_constants_t")]
    pub fn constant(mut self, id: u32, value: impl Into<Arg<'static>>) -> Self {
        self.constants.retain(|&(other, _)| other != id);
        self.constants.push((id, value.into()));
        self
    }

    /// Links another module in. The result has the kernels of both.
    #[doc(alias = "zeModuleDynamicLink", alias = "ze_module_program_exp_desc_t")]
    pub fn link(mut self, library: &Spirv) -> Self {
        self.inputs.sources.push(library.clone());
        self
    }

    /// Builds the module, as [`Context::module`] does.
    pub fn build(self) -> Result<Module> {
        block_on(|wait_mode| self.build_impl(wait_mode))
    }

    /// [`build`](Self::build) as a future.
    pub async fn build_async(self) -> Result<Module> {
        self.build_impl(WaitMode::Async).await
    }

    async fn build_impl(mut self, wait_mode: WaitMode) -> Result<Module> {
        let constants = self
            .constants
            .iter()
            .map(|(id, value)| Ok((*id, self.constant_bits(*id, value)?)));
        self.inputs.constants = constants.collect::<Result<_>>()?;
        // Building the module again later for large buffers would create a second copy of its
        // program-scope variables, so such a module supports large buffers from the start.
        if self.inputs.has_global_variables() {
            self.inputs.enable_large_buffers();
        }
        Module::build(&self.context, self.inputs, wait_mode).await
    }

    /// Checks a value against each declaration of its constant, and returns its bits.
    fn constant_bits(&self, id: u32, value: &Arg<'_>) -> Result<u64> {
        let declared = || self.inputs.modules().flat_map(ze_spirv::Module::constants);
        let mut bits = None;
        for constant in declared().filter(|constant| constant.id == id) {
            bits = Some(value.scalar_bits(&constant.ty).ok_or_else(|| {
                let problem = format!(
                    "specialisation constant {id} is {}, and was given {value}",
                    constant.ty
                );
                Error::invalid(problem, "give a value of its type")
            })?);
        }
        bits.ok_or_else(|| {
            let ids: Vec<_> = declared().map(|constant| constant.id).collect();
            Error::invalid(
                format!("the module has no specialisation constant {id}"),
                format!("the module's constants have the ids {ids:?}"),
            )
        })
    }
}
