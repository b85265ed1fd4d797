use std::collections::HashMap;
use std::fmt;

use crate::memory::{DeclaredMemory, MemoryGraph};
use crate::{Kernel, Type};

/// A SPIR-V module, and what it declares.
#[derive(Clone)]
pub struct Module {
    pub(crate) words: Vec<u32>,
    pub(crate) version: (u8, u8),
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) kernel_positions: HashMap<String, usize>,
    /// The id of each kernel's function.
    pub(crate) kernel_functions: Vec<u32>,
    pub(crate) memory: MemoryGraph,
    pub(crate) constants: Vec<Constant>,
    pub(crate) imports: Vec<String>,
    pub(crate) exports: Vec<String>,
    pub(crate) capabilities: Vec<String>,
    pub(crate) extensions: Vec<String>,
    pub(crate) requirements: Requirements,
}

/// What a module needs of a device and its compiler.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirements {
    /// It declares `double`. [`Kernel::uses_fp64`] says which kernels use it.
    pub fp64: bool,
    /// It computes with `half`. `vload_half` and `vstore_half` don't count.
    pub fp16: bool,
    /// It uses atomics on 64-bit integers.
    pub int64_atomics: bool,
    /// It uses images.
    pub images: bool,
    /// It calls `printf`.
    pub printf: bool,
    /// Its integer widths other than 8, 16, 32 and 64, ascending. These have crashed compilers.
    pub odd_int_widths: Vec<u32>,
    /// Its built-in variables, such as `LocalInvocationId`, whose integers have the wrong width.
    /// Intel's compiler crashes on these or compiles them wrongly, and `spirv-val` passes them.
    #[doc(hidden)]
    pub wrong_width_built_ins: Vec<String>,
    /// The width of its pointers: 32 or 64.
    pub address_bits: u32,
    /// It has writable program-scope variables, which keep their values between launches.
    pub mutable_globals: bool,
}

/// A specialisation constant: a value that can be set when the module is built.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Constant {
    /// The id by which a build sets it.
    pub id: u32,
    /// Its name, where the module records it.
    pub name: Option<String>,
    /// Its type.
    pub ty: Type,
}

impl Module {
    /// The whole module, in this machine's byte order.
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// The major and minor version of SPIR-V.
    pub fn version(&self) -> (u8, u8) {
        self.version
    }

    /// The kernels, in the module's order. A library may have none.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The kernel of exactly this name.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.get(*self.kernel_positions.get(name)?)
    }

    /// The memory that the kernel of this name declares. Each call follows the kernel's calls again,
    /// and so takes time in proportion to its code.
    #[doc(hidden)]
    pub fn declared_memory(&self, kernel: &str) -> Option<DeclaredMemory> {
        let position = *self.kernel_positions.get(kernel)?;
        Some(self.memory.total(self.kernel_functions[position]))
    }

    /// The specialisation constants, in the module's order, with each id once.
    pub fn constants(&self) -> &[Constant] {
        &self.constants
    }

    /// The functions and variables that another module must supply.
    ///
    /// What Intel's compiler supplies is left out: the built-ins of SPIR-V and OpenCL C, and
    /// functions such as `__devicelib_assert_fail`.
    pub fn imports(&self) -> &[String] {
        &self.imports
    }

    /// The functions and variables that other modules can link to, apart from the kernels.
    pub fn exports(&self) -> &[String] {
        &self.exports
    }

    /// The declared capabilities, such as `Int64`. One that this crate doesn't know is listed by
    /// its number.
    pub fn capabilities(&self) -> &[String] {
        &self.capabilities
    }

    /// The declared extensions, such as `SPV_INTEL_subgroups`.
    pub fn extensions(&self) -> &[String] {
        &self.extensions
    }

    /// What the module needs of a device and its compiler.
    pub fn requirements(&self) -> &Requirements {
        &self.requirements
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("version", &self.version)
            .field("kernels", &self.kernels)
            .field("requirements", &self.requirements)
            .finish_non_exhaustive()
    }
}
