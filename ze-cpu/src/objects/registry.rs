//! Maps handles to objects. A handle is only a key in a map and is never dereferenced, so an
//! invalid one can't crash the driver.

use std::any::Any;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use parking_lot::RwLock;
use ze_sys::*;

use super::{BuildLog, Event, EventPool, Fence, Kernel, List, Module, Queue};
use crate::error::{Error, Result};
use crate::lifetime::{Kind, Lifetime};
use crate::work::Context;

static OBJECTS: RwLock<BTreeMap<usize, Arc<dyn Object>>> = RwLock::new(BTreeMap::new());

pub(crate) trait Object: Any + Send + Sync {
    fn lifetime(&self) -> &Lifetime;
    fn context(&self) -> Option<&Context>;
}

/// An object whose handle is a `*mut Self::Target`.
pub(crate) trait HasHandle: Object + Sized {
    const KIND: Kind;
    type Target;

    fn handle(&self) -> *mut Self::Target {
        ptr::without_provenance_mut(self.lifetime().id)
    }

    fn register(self) -> *mut Self::Target {
        let handle = self.handle();
        if let Some(context) = self.context() {
            context.handles.lock().insert(handle.addr());
        }
        OBJECTS.write().insert(handle.addr(), Arc::new(self));
        handle
    }

    fn get(handle: *mut Self::Target) -> Result<Arc<Self>> {
        let object = find(handle.addr()).map(|it| it as Arc<dyn Any + Send + Sync>);
        let object = object.and_then(|it| it.downcast().ok());
        object.ok_or_else(|| bad_handle(Self::KIND, handle.addr()))
    }

    fn destroy(handle: *mut Self::Target) -> Result<Arc<Self>> {
        let object = Self::get(handle)?;
        if let Some(context) = object.context() {
            context.scheduler.check_unused(object.lifetime())?;
        }
        object.lifetime().mark_destroyed()?;
        remove(&*object);
        Ok(object)
    }
}

pub(crate) fn find(handle: usize) -> Option<Arc<dyn Object>> {
    OBJECTS.read().get(&handle).cloned()
}

pub(crate) fn all() -> Vec<Arc<dyn Object>> {
    OBJECTS.read().values().cloned().collect()
}

/// A context's objects, including the context itself until it is destroyed.
pub(crate) fn all_of(context: &Context) -> Vec<Arc<dyn Object>> {
    let handles = context.handles.lock().clone();
    handles.into_iter().filter_map(find).collect()
}

/// Removes the object's handle. The caller still holds a reference, so the object's destructor does
/// not run while the registry is locked.
pub(crate) fn remove(object: &dyn Object) {
    OBJECTS.write().remove(&object.lifetime().id);
    if let Some(context) = object.context() {
        context.handles.lock().remove(&object.lifetime().id);
    }
}

#[cold]
fn bad_handle(kind: Kind, handle: usize) -> Error {
    let message = match find(handle) {
        _ if handle == 0 => format!("the {kind} handle is null"),
        Some(other) => format!("the {kind} handle refers to {}", other.lifetime()),
        None => format!("the {kind} handle {handle:#x} was destroyed, or never existed"),
    };
    Error::misuse(ZE_RESULT_ERROR_INVALID_NULL_HANDLE, message)
}

macro_rules! objects {
    ($($type:ident: $target:ty, |$this:ident| $context:expr;)*) => {$(
        impl Object for $type {
            fn lifetime(&self) -> &Lifetime {
                &self.lifetime
            }

            fn context(&self) -> Option<&Context> {
                let $this = self;
                $context
            }
        }

        impl HasHandle for $type {
            const KIND: Kind = Kind::$type;
            type Target = $target;
        }
    )*};
}

objects! {
    Context: _ze_context_handle_t, |it| Some(it);
    Queue: _ze_command_queue_handle_t, |it| Some(&it.context);
    List: _ze_command_list_handle_t, |it| Some(&it.context);
    Fence: _ze_fence_handle_t, |it| Some(&it.queue.context);
    EventPool: _ze_event_pool_handle_t, |it| Some(&it.context);
    Event: _ze_event_handle_t, |it| Some(&it.pool.context);
    Module: _ze_module_handle_t, |it| Some(&it.context);
    BuildLog: _ze_module_build_log_handle_t, |_it| None;
    Kernel: _ze_kernel_handle_t, |it| Some(&it.module.context);
}
