//! The device's limits, and those that bound the time and memory which a module can cost.

/// Work items in a group.
pub const MAX_GROUP_SIZE: u32 = 1024;
/// Bytes of local memory in a group, variables and arguments together.
pub const MAX_LOCAL_MEMORY: u32 = 128 << 10;
/// Bytes of a parameter that is passed by value.
pub const MAX_ARGUMENTS_SIZE: u32 = 4096;
/// The sub-group sizes that a kernel can ask for.
pub const SUB_GROUP_SIZES: [u32; 3] = [8, 16, 32];
/// The sub-group size of a kernel that asks for none.
pub const DEFAULT_SUB_GROUP_SIZE: u32 = 16;
/// Bytes that one call of `printf` can write.
pub const MAX_PRINTF_SIZE: usize = 4 << 20;

/// Bytes of private memory in a work item.
pub const MAX_PRIVATE_MEMORY: u64 = 256 << 10;
/// Bytes of all the program-scope variables together.
pub const MAX_PROGRAM_MEMORY: u64 = 256 << 20;
/// Bytes of a type, which need only be pointed at.
pub const MAX_TYPE_SIZE: u64 = 1 << 40;
/// Members, at any depth, of a value that is loaded, stored or computed whole.
pub const MAX_VALUE_PARTS: u64 = 1 << 14;
/// Scalars that a kernel needs at once, its distinct constants included.
pub const MAX_REGISTERS: usize = 1 << 15;
/// The depth of types, constants, loops and calls, each on its own.
pub const MAX_NESTING: usize = 64;
/// Steps to compile a kernel. A step is about one scalar instruction or operand, after inlining.
pub const MAX_KERNEL_STEPS: u64 = 1 << 23;
/// Steps to compile all the kernels and initialisers of a program.
pub const MAX_PROGRAM_STEPS: u64 = 1 << 26;

/// The work items in a group of this size, if the device can run one.
pub fn group_items(size: [u32; 3]) -> Option<u32> {
    let items = size.into_iter().fold(1, u32::saturating_mul);
    (1..=MAX_GROUP_SIZE).contains(&items).then_some(items)
}
