//! The part of Linux's `i915_drm.h` that the card answers, without the `I915_` prefix.

use bytemuck::{Pod, Zeroable};

use crate::drm::UserPointer;

pub const GETPARAM: u8 = 0x06;
pub const GEM_SET_DOMAIN: u8 = 0x1f;
pub const GEM_EXECBUFFER2: u8 = 0x29;
pub const GEM_WAIT: u8 = 0x2c;
pub const GEM_CONTEXT_CREATE: u8 = 0x2d;
pub const GEM_CONTEXT_DESTROY: u8 = 0x2e;
pub const REG_READ: u8 = 0x31;
pub const GET_RESET_STATS: u8 = 0x32;
pub const GEM_USERPTR: u8 = 0x33;
pub const GEM_CONTEXT_GETPARAM: u8 = 0x34;
pub const GEM_CONTEXT_SETPARAM: u8 = 0x35;
pub const GEM_MMAP_OFFSET: u8 = 0x24;
pub const QUERY: u8 = 0x39;
pub const GEM_VM_CREATE: u8 = 0x3a;
pub const GEM_VM_DESTROY: u8 = 0x3b;
pub const GEM_CREATE_EXT: u8 = 0x3c;

pub const PARAM_CHIPSET_ID: i32 = 4;
pub const PARAM_REVISION: i32 = 32;
pub const PARAM_HAS_EXEC_SOFTPIN: i32 = 37;
pub const PARAM_HAS_SCHEDULER: i32 = 41;
pub const PARAM_CS_TIMESTAMP_FREQUENCY: i32 = 51;
pub const PARAM_OA_TIMESTAMP_FREQUENCY: i32 = 57;
pub const PARAM_HAS_CONTEXT_FREQ_HINT: i32 = 59;

pub const QUERY_TOPOLOGY_INFO: u64 = 1;
pub const QUERY_ENGINE_INFO: u64 = 2;
pub const QUERY_MEMORY_REGIONS: u64 = 4;
pub const QUERY_HWCONFIG_BLOB: u64 = 5;

pub const CONTEXT_PARAM_GTT_SIZE: u64 = 0x3;
pub const CONTEXT_PARAM_PRIORITY: u64 = 0x6;
pub const CONTEXT_PARAM_SSEU: u64 = 0x7;
pub const CONTEXT_PARAM_RECOVERABLE: u64 = 0x8;
pub const CONTEXT_PARAM_VM: u64 = 0x9;
pub const CONTEXT_PARAM_ENGINES: u64 = 0xa;
pub const CONTEXT_PARAM_PERSISTENCE: u64 = 0xb;

pub const ENGINE_CLASS_RENDER: u16 = 0;
pub const ENGINE_CLASS_COPY: u16 = 1;
pub const ENGINE_CLASS_COMPUTE: u16 = 4;

pub const MEMORY_CLASS_SYSTEM: u16 = 0;
pub const MEMORY_CLASS_DEVICE: u16 = 1;

pub const CONTEXT_CREATE_EXT_SETPARAM: u32 = 0;
pub const GEM_CREATE_EXT_MEMORY_REGIONS: u32 = 0;
pub const GEM_CREATE_EXT_SET_PAT: u32 = 2;
pub const USERPTR_READ_ONLY: u32 = 1 << 0;

pub const MMAP_OFFSET_FIXED: u64 = 4;
pub const EXEC_RING_MASK: u64 = 0x3f;
pub const EXEC_NO_RELOC: u64 = 1 << 11;
pub const EXEC_OBJECT_PINNED: u64 = 1 << 4;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GetParam {
    pub param: i32,
    pub pad: u32,
    pub value: UserPointer,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    pub num_items: u32,
    pub flags: u32,
    pub items: UserPointer,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct QueryItem {
    pub id: u64,
    pub length: i32,
    pub flags: u32,
    pub data: UserPointer,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TopologyInfo {
    pub flags: u16,
    pub max_slices: u16,
    pub max_subslices: u16,
    pub max_eus_per_subslice: u16,
    pub subslice_offset: u16,
    pub subslice_stride: u16,
    pub eu_offset: u16,
    pub eu_stride: u16,
}

/// Names an engine or a memory region.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ClassInstance {
    pub class: u16,
    pub instance: u16,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct EngineInfo {
    pub engine: ClassInstance,
    pub reserved: [u32; 13],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct MemoryRegionInfo {
    pub region: ClassInstance,
    pub pad: u32,
    pub probed_size: u64,
    pub unallocated_size: u64,
    pub probed_cpu_visible_size: u64,
    pub unallocated_cpu_visible_size: u64,
    pub reserved: [u64; 6],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RegRead {
    pub offset: u64,
    pub value: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct UserExtension {
    pub next: UserPointer,
    pub name: u32,
    pub flags: u32,
    pub reserved: [u32; 4],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GemCreateExt {
    pub size: u64,
    pub handle: u32,
    pub flags: u32,
    pub extensions: UserPointer,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct MemoryRegions {
    pub base: UserExtension,
    pub pad: u32,
    pub num_regions: u32,
    pub regions: UserPointer,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GemUserptr {
    pub address: u64,
    pub size: u64,
    pub flags: u32,
    pub handle: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GemMmapOffset {
    pub handle: u32,
    pub pad: u32,
    pub offset: u64,
    pub flags: u64,
    pub extensions: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GemSetDomain {
    pub handle: u32,
    pub read_domains: u32,
    pub write_domain: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GemWait {
    pub handle: u32,
    pub flags: u32,
    pub timeout: i64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct VmControl {
    pub extensions: u64,
    pub flags: u32,
    pub vm_id: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ContextCreate {
    pub context_id: u32,
    pub flags: u32,
    pub extensions: UserPointer,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ContextDestroy {
    pub context_id: u32,
    pub pad: u32,
}

/// `value` is a pointer if `size` isn't zero, and otherwise a number.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ContextParam {
    pub context_id: u32,
    pub size: u32,
    pub param: u64,
    pub value: UserPointer,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ResetStats {
    pub context_id: u32,
    pub flags: u32,
    pub reset_count: u32,
    pub batch_active: u32,
    pub batch_pending: u32,
    pub pad: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ExecBuffer {
    pub objects: UserPointer,
    pub object_count: u32,
    pub batch_start_offset: u32,
    pub batch_length: u32,
    pub unused: [u32; 5],
    pub flags: u64,
    pub context_id: u64,
    pub fences: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ExecObject {
    pub handle: u32,
    pub relocation_count: u32,
    pub relocations: u64,
    pub alignment: u64,
    pub address: u64,
    pub flags: u64,
    pub reserved: [u64; 2],
}
