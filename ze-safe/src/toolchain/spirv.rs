//! Kernels, before they are built for a device.

#![allow(unsafe_code, reason = "trust is an `unsafe` promise")]

use std::fmt;
use std::sync::Arc;

use crate::types::{Error, Result};

/// A SPIR-V module whose kernels' signatures have been read. It is cheap to clone, and belongs to
/// no runtime.
#[derive(Clone)]
pub struct Spirv {
    pub(crate) module: Arc<ze_spirv::Module>,
    pub(crate) trusted: bool,
}

impl Spirv {
    /// Reads a module in either byte order, at any alignment.
    ///
    /// # Errors
    /// [`Error::InvalidModule`], which says what the bytes are instead and what to do.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        match ze_spirv::Module::parse(bytes) {
            Ok(module) => Ok(Self {
                module: Arc::new(module),
                trusted: false,
            }),
            Err(error) => Err(Error::InvalidModule {
                problem: error.to_string(),
            }),
        }
    }

    /// Lets the module load into this process. A worker needs no such promise.
    ///
    /// # Safety
    /// A kernel can write anywhere in the driver's process, and so can a compiler that is fed a
    /// malformed module. The module is valid, and in *every launch* each of its kernels stays within
    /// the buffers that it is given, each reached through its own argument or a
    /// [table](crate::PointerTable). That holds for all the flags and constants that it is built
    /// with, and for the binary that the [cache](crate::RuntimeBuilder::cache) has for it. The
    /// counts of each [indirect launch](crate::Stream::launch_indirect) are within the device's
    /// limits.
    #[must_use]
    pub unsafe fn trusted(self) -> Self {
        Self {
            trusted: true,
            ..self
        }
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.module
            .kernels()
            .iter()
            .map(|kernel| kernel.name.as_str())
    }

    /// The module, in this machine's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self.module.words())
    }
}

impl fmt::Debug for Spirv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernels: Vec<_> = self.kernel_names().collect();
        f.debug_struct("Spirv")
            .field("kernels", &kernels)
            .field("trusted", &self.trusted)
            .finish_non_exhaustive()
    }
}
