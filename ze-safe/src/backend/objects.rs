//! The table of a context's objects.
//!
//! Streams and queues are stored separately, in [`TimelineSet`](super::timeline::TimelineSet),
//! because a command borrows its timeline mutably while it uses the objects in this table.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::clock::DeviceClock;
use super::commands::{ListCopy, Recording};
use super::ffi::{Event, MemoryRange, Module, UsmAllocation};
use super::launch::LocalKernel;
use crate::types::{Error, Id, IdMap, Result, Span};

/// An object of a context, other than a stream or queue.
pub(super) enum LocalObject {
    Memory(Box<UsmAllocation>),
    /// The cell is empty while the module loads.
    Module(Arc<OnceLock<Arc<Module>>>),
    /// It is in a `RefCell`, because a launch sets the kernel's arguments while it also borrows the
    /// table to look up its buffers.
    Kernel(Box<RefCell<LocalKernel>>),
    List(Box<Recording>),
    /// A copy of a list that will not be replayed again. It has no id, and only awaits destruction.
    RetiredListCopy(#[expect(dead_code, reason = "it is only dropped")] Box<ListCopy>),
    /// The event with a timed launch's timestamps, or the failure of that launch.
    Timer(Box<Result<(Arc<Event>, DeviceClock)>>),
    /// The bytes that a raw function has returned, until they are taken.
    RawOutput(Box<RefCell<Vec<u8>>>),
}

#[derive(Default)]
pub(super) struct ObjectTable {
    pub(super) table: IdMap<LocalObject>,
    /// The number of times that an object other than a list or a timer has been removed, or an
    /// allocation has been resized. After either, an id or a span may stand for something else.
    pub(super) removals_and_resizes: u64,
    /// The ids of the kernels that have been created from each module.
    kernels_of: FxHashMap<Id, Vec<Id>>,
}

/// Defines a method that finds an object of one kind.
macro_rules! getter {
    ($name:ident: $variant:ident($type:ty)) => {
        #[inline(always)]
        pub(super) fn $name(&self, id: Id) -> Result<&$type> {
            match self.table.get(id) {
                Some(LocalObject::$variant(object)) => Ok(object),
                _ => Err(unknown_id(stringify!($name), id)),
            }
        }
    };
}

impl ObjectTable {
    getter!(memory: Memory(UsmAllocation));
    getter!(module: Module(OnceLock<Arc<Module>>));
    getter!(kernel: Kernel(RefCell<LocalKernel>));
    getter!(list: List(Recording));
    getter!(raw_output: RawOutput(RefCell<Vec<u8>>));
    getter!(timer: Timer(Result<(Arc<Event>, DeviceClock)>));

    /// Returns the addresses of a span.
    #[inline(always)]
    pub(super) fn range(&self, span: Span) -> Result<MemoryRange> {
        Ok(self.memory(span.allocation)?.range(span.offset, span.len))
    }

    /// Returns the part of a span that lies within its allocation, which may be growable.
    pub(super) fn clamp(&self, span: Span) -> Span {
        let len = self.range(span).map_or(span.len, MemoryRange::len);
        Span { len, ..span }
    }

    pub(super) fn insert(&mut self, id: Id, object: LocalObject) {
        self.table.insert(id, object);
    }

    pub(super) fn insert_kernel(&mut self, id: Id, module: Id, kernel: LocalKernel) {
        self.kernels_of.entry(module).or_default().push(id);
        self.insert(id, LocalObject::Kernel(RefCell::new(kernel).into()));
    }

    /// Removes an object from the table, and returns what has to be kept until the submitted work has
    /// finished. Removing a module also removes its kernels.
    pub(super) fn remove(&mut self, id: Id) -> Vec<LocalObject> {
        let (object, mut removed) = (self.table.remove(id), Vec::new());
        if !matches!(object, Some(LocalObject::List(_) | LocalObject::Timer(_))) {
            self.removals_and_resizes += 1;
        }
        if let Some(LocalObject::Module(cell)) = &object
            && let Some(module) = cell.get()
        {
            for id in self.kernels_of.remove(&id).into_iter().flatten() {
                // The kernel may have been destroyed already, and its id reused.
                if (self.kernel(id)).is_ok_and(|it| it.borrow().belongs_to(module)) {
                    removed.extend(self.table.remove(id));
                }
            }
        }
        // After `CommandList::update`, the new version of a list owns the driver's command lists.
        // The old version has none left, so it can be dropped at once.
        let is_unused = matches!(&object, Some(LocalObject::List(list)) if !list.has_copies());
        removed.extend(object.filter(|_| !is_unused));
        removed
    }
}

impl Drop for ObjectTable {
    fn drop(&mut self) {
        // Command lists refer to kernels and memory, so they are destroyed first.
        let lists = self.table.iter().filter(|(id, _)| self.list(*id).is_ok());
        for id in Vec::from_iter(lists.map(|(id, _)| id)) {
            self.table.remove(id);
        }
    }
}

/// The error for an id that doesn't name an object of the expected kind.
#[cold]
pub(super) fn unknown_id(kind: &str, Id(id): Id) -> Error {
    Error::bug(format!("the backend has no {kind} numbered {id}"))
}
