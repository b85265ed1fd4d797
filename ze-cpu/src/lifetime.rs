//! Tracks what depends on each object, so that destroying it too early can be reported.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ze_sys::*;

use crate::error::{Result, require};
use crate::misuse::require_unless_lenient;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Context,
    Allocation,
    Reservation,
    PhysicalMemory,
    Mapping,
    Queue,
    List,
    Fence,
    EventPool,
    Event,
    Module,
    BuildLog,
    Kernel,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Context => "context",
            Self::Allocation => "allocation",
            Self::Reservation => "reservation",
            Self::PhysicalMemory => "physical memory",
            Self::Mapping => "mapping",
            Self::Queue => "command queue",
            Self::List => "command list",
            Self::Fence => "fence",
            Self::EventPool => "event pool",
            Self::Event => "event",
            Self::Module => "module",
            Self::BuildLog => "build log",
            Self::Kernel => "kernel",
        })
    }
}

/// An object's identity, and its lifetime as the application sees it: from the call that creates it
/// to the call that destroys it.
///
/// The Rust value behind a handle is reference-counted, and lives for as long as anything uses it.
/// An application that breaks a lifetime rule therefore gets an error, but corrupts nothing.
#[derive(Debug)]
pub(crate) struct Lifetime {
    pub kind: Kind,
    /// The handle, or an allocation's address.
    pub id: usize,
    parent: Option<Arc<Lifetime>>,
    children: AtomicUsize,
    /// How many times unfinished commands refer to the object. It only changes while the
    /// scheduler's lock is held.
    uses: AtomicUsize,
    is_destroyed: AtomicBool,
}

impl Lifetime {
    /// Gives the object a new handle. Handles are never reused, so a stale handle can't refer to a
    /// newer object. They start above the fixed handles of the driver and its devices.
    pub fn new(kind: Kind, parent: Option<&Arc<Self>>) -> Arc<Self> {
        static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(0x1_0000);
        Self::with_id(kind, NEXT_HANDLE.fetch_add(0x10, Relaxed), parent)
    }

    pub fn with_id(kind: Kind, id: usize, parent: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(parent) = parent {
            parent.children.fetch_add(1, Relaxed);
        }
        Arc::new(Self {
            kind,
            id,
            parent: parent.cloned(),
            children: AtomicUsize::new(0),
            uses: AtomicUsize::new(0),
            is_destroyed: AtomicBool::new(false),
        })
    }

    /// Checks that `object`, whose context is `owner`, belongs to this context.
    pub fn check_owns(&self, object: &Self, owner: &Self) -> Result {
        require_unless_lenient!(
            self.id == owner.id,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{object} belongs to {owner}, not to {self}"
        );
        Ok(())
    }

    pub fn add_use(&self) {
        self.uses.fetch_add(1, Relaxed);
    }

    pub fn remove_use(&self) {
        self.uses.fetch_sub(1, Relaxed);
    }

    pub fn is_in_use(&self) -> bool {
        self.uses.load(Relaxed) > 0
    }

    pub fn is_destroyed(&self) -> bool {
        self.is_destroyed.load(Relaxed)
    }

    /// Marks the object as destroyed, unless it still has children. The caller has checked that no
    /// unfinished work uses it.
    pub fn mark_destroyed(&self) -> Result {
        let children = self.children.load(Relaxed);
        require_unless_lenient!(
            children == 0,
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "{self} is destroyed before {children} of the objects created from it; destroy those first"
        );
        require!(
            !self.is_destroyed.swap(true, Relaxed),
            ZE_RESULT_ERROR_INVALID_NULL_HANDLE,
            "{self} is destroyed by two threads at once"
        );
        if let Some(parent) = &self.parent {
            parent.children.fetch_sub(1, Relaxed);
        }
        Ok(())
    }
}

impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:#x}", self.kind, self.id)
    }
}
