//! The kinds of memory that a [`Buffer`](crate::Buffer) can be in.

use crate::protocol;

/// A kind of unified shared memory.
#[expect(private_bounds, reason = "seals the trait, and hides its methods")]
pub trait Memory: Kind + Send + Sync + 'static {}

/// Memory that the host can reach through a guard.
pub trait HostVisible: Memory {}

/// On the device. The host reaches it only by copies.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Device {}

/// On the host, and pinned, so that devices reach it over the bus.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Host {}

/// Moved by the driver to whichever side uses it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Shared {}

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
