//! What the application and a worker share: two rings of messages, and a page of state that still
//! tells what the worker was doing once it is dead.
//!
//! The worker trusts the application. The application trusts nothing here: it holds references only
//! to atomics, copies a message out before it looks at it, and keeps its own cursors private.

mod glance;
mod launch;
mod message;
mod ring;
mod shared;
mod slot;
mod spin;

pub use glance::Glances;
pub use launch::FlatLaunch;
pub use message::{Aside, Failure, Invocation, Notice, Order, REFUSED_FUNCTION, decode, encode};
pub use ring::{Reader, Writer};
pub use shared::{Direction, GREETING, Header, Shared};
pub use slot::{Slot, Snapshot};
pub use spin::Spinner;

pub use crate::os::epitaph::{Ending, Epitaph};

/// What the worker has written makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt(pub &'static str);
