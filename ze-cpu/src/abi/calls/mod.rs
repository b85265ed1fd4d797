//! The body of each C function. The parameters are those of the headers, in the same order.

#![allow(clippy::too_many_arguments)]

pub(super) mod append;
pub(super) mod context;
pub(super) mod device;
pub(super) mod driver;
pub(super) mod event;
pub(super) mod kernel;
pub(super) mod launch;
pub(super) mod list;
pub(super) mod memory;
pub(super) mod module;
pub(super) mod mutable;
pub(super) mod queue;
pub(super) mod sysman;
pub(super) mod transfer;
pub(super) mod virtual_memory;

use std::sync::Arc;

use super::pointer::Mut;
use crate::error::Result;
use crate::objects::HasHandle;

pub(super) fn destroy<T: HasHandle>(handle: *mut T::Target) -> Result {
    T::destroy(handle).map(drop)
}

/// Looks up an array of handles.
///
/// # Safety
///
/// `count` must be the argument that gives the array's length.
unsafe fn objects<T: HasHandle>(count: u32, handles: Mut<*mut T::Target>) -> Result<Vec<Arc<T>>> {
    // SAFETY: the caller guarantees what this call requires.
    let handles = unsafe { handles.as_const().slice(count as usize) }?;
    handles.iter().map(|&handle| T::get(handle)).collect()
}
