//! The kinds of memory that a [`Buffer`](crate::Buffer) can be in.

use crate::protocol;

/// A kind of unified shared memory.
#[expect(private_bounds, reason = "seals the trait, and hides its methods")]
pub trait Memory: Kind + Send + Sync + 'static {}

/// A kind of memory that the host can access in place, with [`Buffer::read`](crate::Buffer::read)
/// and [`Buffer::write`](crate::Buffer::write).
pub trait HostVisible: Memory {}

/// Device memory. The host can access it only by copying.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Device {}

/// Pinned host memory, which devices access over the bus.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Host {}

/// Shared memory, which the driver migrates to the host or the device, whichever uses it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Shared {}

/// Maps each marker type to the protocol's value for it. It is private, which seals [`Memory`].
pub(crate) trait Kind {
    const KIND: protocol::Memory;
}

macro_rules! kinds {
    ($($kind:ident),*) => {$(
        impl Kind for $kind {
            const KIND: protocol::Memory = protocol::Memory::$kind;
        }

        impl Memory for $kind {}
    )*};
}

kinds!(Device, Host, Shared);

impl HostVisible for Host {}
impl HostVisible for Shared {}
