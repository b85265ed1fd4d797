//! State that the spec forbids two threads to change at once.

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use ze_sys::ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE;

use crate::error::{Error, Result};
use crate::lifetime::Lifetime;

/// A lock that fails instead of waiting. Waiting would hide a data race that corrupts a real
/// driver's state.
#[derive(Debug, Default)]
pub(super) struct Exclusive<T>(RwLock<T>);

impl<T> Exclusive<T> {
    pub fn new(value: T) -> Self {
        Self(RwLock::new(value))
    }

    pub fn read(&self, owner: &Lifetime) -> Result<RwLockReadGuard<'_, T>> {
        self.0.try_read().ok_or_else(|| contended(owner))
    }

    pub fn write(&self, owner: &Lifetime) -> Result<RwLockWriteGuard<'_, T>> {
        self.0.try_write().ok_or_else(|| contended(owner))
    }
}

fn contended(owner: &Lifetime) -> Error {
    let message = format!("another thread is in a call on {owner} at the same time");
    Error::misuse(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, message)
}
