//! The table of a context's objects.
//!
//! Streams and queues are kept apart, in [`Timelines`](super::timeline::Timelines), since a command
//! changes its timeline while it uses these objects.

use std::sync::{Arc, OnceLock};

use super::clock::Clock;
use super::commands::Recording;
use super::ffi::{Allocation, Event, MemoryRange, Module};
use super::launch::Kernel;
use crate::types::{Error, Id, IdMap, Result, Span};

/// Something that an id can name.
pub(super) enum Object {
    Memory(Box<Allocation>),
    /// The cell is empty while the module loads.
    Module(Arc<OnceLock<Arc<Module>>>),
    Kernel(Box<Kernel>),
    List(Box<Recording>),
    /// The event with a timed launch's timestamps, or the failure of that launch.
    Timer(Box<Result<(Arc<Event>, Clock)>>),
}

#[derive(Default)]
pub(super) struct Objects {
    pub(super) table: IdMap<Object>,
    /// How many objects have been removed. After a removal, an id may name something else.
    pub(super) removals: u64,
}

/// Defines a method that finds an object of one kind.
macro_rules! getter {
    ($name:ident: $variant:ident($type:ty)) => {
        #[inline(always)]
        pub(super) fn $name(&self, id: Id) -> Result<&$type> {
            match self.table.get(id) {
                Some(Object::$variant(object)) => Ok(object),
                _ => Err(unknown(stringify!($name), id)),
            }
        }
    };
}

impl Objects {
    getter!(memory: Memory(Allocation));
    getter!(module: Module(OnceLock<Arc<Module>>));
    getter!(kernel: Kernel(Kernel));
    getter!(list: List(Recording));
    getter!(timer: Timer(Result<(Arc<Event>, Clock)>));

    /// The addresses of a span.
    #[inline(always)]
    pub(super) fn region(&self, span: Span) -> Result<MemoryRange> {
        Ok(self.memory(span.memory)?.region(span.offset, span.len))
    }

    /// Lends out a kernel, together with the other objects.
    #[inline(always)]
    pub(super) fn with_kernel<T>(
        &mut self,
        id: Id,
        work: impl FnOnce(&mut Kernel, &Self) -> Result<T>,
    ) -> Result<T> {
        let mut object = self.table.remove(id);
        let outcome = match &mut object {
            Some(Object::Kernel(kernel)) => work(kernel, self),
            _ => Err(unknown("kernel", id)),
        };
        if let Some(object) = object {
            self.table.insert(id, object);
        }
        outcome
    }

    /// Takes an object out of the table. A module takes its kernels along.
    pub(super) fn remove(&mut self, id: Id) -> Vec<Object> {
        self.removals += 1;
        let object = self.table.remove(id);
        let mut removed = match &object {
            Some(Object::Module(cell)) if let Some(module) = cell.get() => self
                .table
                .extract(|it| matches!(it, Object::Kernel(kernel) if kernel.belongs_to(module))),
            _ => Vec::new(),
        };
        removed.extend(object);
        removed
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        // Lists point to kernels and memory, so they go first.
        self.table.extract(|it| matches!(it, Object::List(_)));
    }
}

/// The error for an id that names no object of the kind that its use needs.
#[cold]
pub(super) fn unknown(kind: &str, Id(id): Id) -> Error {
    Error::bug(format!("the backend has no {kind} numbered {id}"))
}
