//! The interface of the SPIR-V executor. Until that is here, every build fails.
#![allow(dead_code, unsafe_code, clippy::missing_safety_doc)]

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub const MAX_GROUP_SIZE: u32 = 1024;
pub const MAX_LOCAL_MEMORY: u32 = 128 << 10;
pub const MAX_ARGUMENTS_SIZE: u32 = 4096;
pub const SUB_GROUP_SIZES: [u32; 3] = [8, 16, 32];
pub fn thread_count() -> usize {
    1
}
pub struct Source<'a> {
    pub spirv: &'a [u8],
    pub constants: &'a [(u32, u64)],
}
pub fn constant_size(_: &[u8], _: u32) -> Option<usize> {
    None
}
pub struct BuildError;
impl BuildError {
    pub fn is_unresolved_import(&self) -> bool {
        false
    }
}
impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ze-cpu can't run kernels yet")
    }
}
pub struct Program;
impl Program {
    pub fn build(_: &[Source<'_>]) -> Result<Program, BuildError> {
        Err(BuildError)
    }
    pub fn kernels(&self) -> &[Arc<Kernel>] {
        &[]
    }
}
#[derive(Debug)]
pub struct Kernel;
impl Kernel {
    pub fn name(&self) -> &str {
        ""
    }
    pub fn source(&self) -> usize {
        0
    }
    pub fn parameters(&self) -> &[Parameter] {
        &[]
    }
    pub fn required_group_size(&self) -> Option<[u32; 3]> {
        None
    }
    pub fn required_sub_group_size(&self) -> Option<u32> {
        None
    }
    pub fn sub_group_size(&self) -> u32 {
        8
    }
    pub fn local_memory_size(&self) -> u32 {
        0
    }
    pub fn private_memory_size(&self) -> u32 {
        0
    }
    pub fn run(&self, _: &Launch<'_>) -> Result<(), BuildError> {
        Err(BuildError)
    }
}
pub struct Parameter {
    pub kind: ParameterKind,
}
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParameterKind {
    Pointer,
    Local,
    Value { size: usize },
}
#[derive(Clone, Debug)]
pub enum Argument {
    Pointer(u64),
    Local(usize),
    Value(Box<[u8]>),
}
pub struct Launch<'a> {
    pub arguments: &'a [Argument],
    pub group_size: [u32; 3],
    pub group_count: [u32; 3],
    pub global_offset: [u32; 3],
    pub memory: &'a MemoryMap,
    pub indirect_access: IndirectAccess,
    pub cancel: &'a AtomicBool,
    pub seed: Option<u64>,
}
#[derive(Clone, Copy, Debug, Default)]
pub struct IndirectAccess {
    pub host: bool,
    pub device: bool,
    pub shared: bool,
}
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    Host,
    Device,
    Shared,
}
#[derive(Debug)]
pub struct Region(
    usize,
    MemoryKind,
    std::num::NonZero<usize>,
    Arc<dyn Any + Send + Sync>,
);
impl Region {
    pub unsafe fn new(
        _: u64,
        size: usize,
        kind: MemoryKind,
        backing: NonNull<u8>,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Arc<Region> {
        Arc::new(Self(size, kind, backing.expose_provenance(), owner))
    }
    pub fn size(&self) -> usize {
        self.0
    }
    pub fn kind(&self) -> MemoryKind {
        self.1
    }
    pub fn backing(&self) -> NonNull<u8> {
        NonNull::with_exposed_provenance(self.2)
    }
}
#[derive(Debug, Default)]
pub struct MemoryMap(());
impl MemoryMap {
    pub fn insert(&self, _: Arc<Region>) {}
    pub fn free(&self, _: u64) {}
}
