//! The device's limits, and the limits on the time and memory that compiling a module can take.

/// The most work items in a work-group.
pub const MAX_GROUP_SIZE: u32 = 1024;
/// The most bytes of local memory in a work-group, for variables and arguments together.
pub const MAX_LOCAL_MEMORY: u32 = 128 << 10;
/// The largest size in bytes of a parameter that is passed by value.
pub const MAX_ARGUMENTS_SIZE: u32 = 4096;
/// The sub-group sizes that a kernel can ask for.
pub const SUB_GROUP_SIZES: [u32; 3] = [8, 16, 32];
/// The sub-group size of a kernel that asks for none.
pub const DEFAULT_SUB_GROUP_SIZE: u32 = 16;
/// The most bytes that one call of `printf` can write.
pub const MAX_PRINTF_SIZE: usize = 4 << 20;

/// The most bytes of private memory per work item.
pub const MAX_PRIVATE_MEMORY: u64 = 256 << 10;
/// The most bytes that all program-scope variables can take together.
pub const MAX_PROGRAM_MEMORY: u64 = 256 << 20;
/// The largest size in bytes of a type. It is generous, because a huge type costs nothing as long
/// as it is only used behind a pointer.
pub const MAX_TYPE_SIZE: u64 = 1 << 40;
/// The most members, counted at every depth, in a value that is loaded, stored or computed as a
/// whole.
pub const MAX_VALUE_PARTS: u64 = 1 << 14;
/// The most scalars that can be live at once in a kernel, including its distinct constants.
pub const MAX_REGISTERS: usize = 1 << 15;
/// The deepest nesting of types, of constants, of loops and of calls. Each is counted separately.
pub const MAX_NESTING: usize = 64;
/// The most steps that compiling one kernel may take. A step is a small unit of the compiler's
/// work. Each instruction that it reads or emits, after inlining, counts as several.
pub const MAX_KERNEL_STEPS: u64 = 1 << 23;
/// The most steps that compiling all the kernels and initialisers of a program may take.
pub const MAX_PROGRAM_STEPS: u64 = 1 << 26;

/// Returns the number of work items in a group of this size, or `None` if the device can't run it.
pub fn group_items(size: [u32; 3]) -> Option<u32> {
    let items = size.into_iter().fold(1, u32::saturating_mul);
    (1..=MAX_GROUP_SIZE).contains(&items).then_some(items)
}
