//! The inputs of a module's build: SPIR-V, specialisation constants and flags.

use crate::protocol::request::{Compile, Source};
use crate::report::modules::describe_build;
use crate::toolchain::Spirv;
use crate::types::{DeviceId, Error, Result};

/// The flag for buffers above 4 GiB. Without it, Intel's compiler uses 32-bit offsets, and results
/// beyond 4 GiB are silently wrong.
const LARGE_BUFFER_FLAG: &str = "-ze-opt-greater-than-4GB-buffer-required";

/// Everything, other than the device, that determines the result of a build.
#[derive(Clone, Debug)]
pub(crate) struct BuildInputs {
    /// The main module, then those to link with it.
    pub(super) sources: Vec<Spirv>,
    /// The ids and values of the specialisation constants. Each id appears once.
    pub(super) constants: Vec<(u32, u64)>,
    pub(super) flags: String,
}

impl BuildInputs {
    pub(super) fn new(spirv: &Spirv) -> Self {
        Self {
            sources: vec![spirv.clone()],
            constants: Vec::new(),
            flags: String::new(),
        }
    }

    pub(super) fn add_flags(&mut self, flags: &str) {
        if !self.flags.is_empty() {
            self.flags.push(' ');
        }
        self.flags.push_str(flags);
    }

    /// Whether the module's kernels can address buffers above 4 GiB.
    pub(super) fn supports_large_buffers(&self) -> bool {
        self.flags
            .split_whitespace()
            .any(|flag| flag == LARGE_BUFFER_FLAG)
    }

    pub(super) fn enable_large_buffers(&mut self) {
        if !self.supports_large_buffers() {
            self.add_flags(LARGE_BUFFER_FLAG);
        }
    }

    /// Whether the module has mutable program-scope variables, which keep their values from one
    /// launch to the next.
    pub(super) fn has_global_variables(&self) -> bool {
        self.modules()
            .any(|module| module.requirements().mutable_globals)
    }

    /// Whether any kernel may call `printf`.
    pub(crate) fn prints(&self) -> bool {
        self.modules().any(|it| it.requirements().printf)
    }

    pub(crate) fn modules(&self) -> impl Iterator<Item = &ze_spirv::Module> {
        self.sources.iter().map(|source| &*source.module)
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = &ze_spirv::Kernel> {
        self.modules().flat_map(ze_spirv::Module::kernels)
    }

    /// Rejects inputs that must not reach a driver. Kernel names have to be unique, because a
    /// launch is checked against the signature that is found by its kernel's name.
    pub(super) fn check(&self, in_process: bool) -> Result<()> {
        if in_process && self.sources.iter().any(|source| !source.trusted) {
            return Err(Error::Untrusted);
        }
        if self.flags.contains('\0') {
            return Err(Error::invalid(
                format!("the build flags {:?} contain a NUL character", self.flags),
                "remove it",
            ));
        }
        let mut widths = self.modules().map(|it| it.requirements().address_bits);
        if let Some(bits) = widths.find(|&bits| bits != 64) {
            return Err(Error::unsupported(
                format!("a module with {bits}-bit pointers"),
                "64-bit pointers: compile it for the target `spir64`",
            ));
        }
        let mut names = std::collections::HashSet::new();
        match self.kernels().find(|kernel| !names.insert(&kernel.name)) {
            Some(kernel) => Err(Error::invalid(
                format!("two of the kernels to link are named `{}`", kernel.name),
                "rename one",
            )),
            None => Ok(()),
        }
    }

    pub(super) fn request(&self, device: DeviceId) -> Compile<'_> {
        let sources = self.sources.iter().map(|spirv| {
            let declared =
                |&(id, _): &(u32, u64)| spirv.module.constants().iter().any(|it| it.id == id);
            Source {
                spirv: spirv.as_bytes(),
                constants: self.constants.iter().copied().filter(declared).collect(),
            }
        });
        Compile {
            device,
            sources: sources.collect(),
            flags: &self.flags,
        }
    }

    /// Describes the build for an error, such as "the module with `saxpy` for Intel Arc A770".
    pub(super) fn describe(&self, device: &str) -> String {
        describe_build(self.modules(), &self.flags, device)
    }
}
