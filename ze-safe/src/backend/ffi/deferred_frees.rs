//! Keeps two threads from processing the deferred frees of Intel's driver at the same time.
//!
//! From release 25.27 on, the driver caches a freed allocation on GPUs from Xe2 on, and a thread of
//! its own frees it ten seconds later. If an unfinished kernel could still reach it, that thread
//! puts it on a list of deferred frees, which all contexts share. Several calls process that list
//! without a lock, so two of them at once free an allocation twice. Those calls take a lock here.
//!
//! `zeContextDestroy` also waits until the list is empty, and so for the kernels of other contexts. It
//! is therefore called only when the process's last context closes. Until then, the handle of a
//! closed context is used for the next new one. The driver keeps none of our objects' state in it.

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};
use ze_sys::{_ze_context_handle_t, Function};

use super::{Device, Driver, Handle, capabilities};
use crate::types::Result;

type ContextHandle = Handle<_ze_context_handle_t>;

/// What all the backends of a process share for one driver that defers frees.
#[derive(Default)]
pub(super) struct DeferredFrees {
    processing: Mutex<()>,
    contexts: Mutex<Contexts>,
}

#[derive(Default)]
struct Contexts {
    open: usize,
    closed: Vec<ContextHandle>,
}

impl Driver {
    /// Turns this module on if the driver caches allocations for any of its devices. Call it before a
    /// context is created.
    pub(super) fn detect_deferred_frees<'a>(&self, mut devices: impl Iterator<Item = &'a Device>) {
        static BY_HANDLE: Mutex<BTreeMap<usize, &DeferredFrees>> = Mutex::new(BTreeMap::new());
        // The GPUs that i915 supports get no cache. A free can wait for a kernel there, and would hold
        // up every allocation if it took the lock.
        if capabilities::defers_frees(&self.properties) && devices.any(|it| it.eviction_unbinds) {
            let mut by_handle = BY_HANDLE.lock();
            let entry = by_handle.entry(self.handle.0.addr());
            let shared = *entry.or_insert_with(|| Box::leak(Box::default()));
            self.deferred_frees.get_or_init(|| shared);
        }
    }

    /// Takes the lock if `function` may process the deferred frees. An allocation does that when it
    /// runs out of memory, and a module when it frees its global variables.
    #[inline(always)]
    pub(super) fn lock_deferred_frees(&self, function: Function) -> Option<MutexGuard<'_, ()>> {
        match function {
            Function::zeMemAllocDevice
            | Function::zeMemAllocHost
            | Function::zeMemAllocShared
            | Function::zeMemFree
            | Function::zeModuleDestroy => Some(self.deferred_frees.get()?.processing.lock()),
            _ => None,
        }
    }

    /// Returns the handle of a closed context if there is one, and otherwise calls `create`.
    pub(super) fn open_context(
        &self,
        create: impl FnOnce() -> Result<ContextHandle>,
    ) -> Result<ContextHandle> {
        let Some(deferred) = self.deferred_frees.get() else {
            return create();
        };
        let mut contexts = deferred.contexts.lock();
        let handle = contexts.closed.pop().map_or_else(create, Ok)?;
        contexts.open += 1;
        Ok(handle)
    }

    /// Takes back the handle of a context that has no objects left. `destroy` is called for each
    /// handle that can be destroyed now.
    pub(super) fn close_context(&self, handle: ContextHandle, destroy: impl Fn(ContextHandle)) {
        let Some(deferred) = self.deferred_frees.get() else {
            return destroy(handle);
        };
        let mut contexts = deferred.contexts.lock();
        contexts.open -= 1;
        contexts.closed.push(handle);
        if self.has_failed() {
            // A context from before the loss of a device is neither reused nor destroyed.
            contexts.closed.clear();
        } else if contexts.open == 0 {
            contexts.closed.drain(..).for_each(destroy);
        }
    }
}
