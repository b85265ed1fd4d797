//! The card's memory: buffer objects, and the address spaces that they are bound in.

#[allow(unsafe_code)]
mod backing;
#[allow(unsafe_code)]
mod binding;
#[allow(unsafe_code)]
mod object;
#[allow(unsafe_code)]
mod space;

pub use backing::{backing, is_backing};
pub use object::{Object, Placement, device_memory_used};
pub use space::{AddressSpace, PageFault, canonical};

pub const PAGE_SIZE: u64 = 4 << 10;

/// Device memory comes in larger pages.
pub const DEVICE_PAGE_SIZE: u64 = 64 << 10;

/// The width of a GPU address.
pub const ADDRESS_BITS: u32 = 48;
