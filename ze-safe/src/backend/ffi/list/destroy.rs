//! Destroys command lists.
//!
//! Up to release 25.09, Intel's driver waits for all the work on an immediate list's engine before
//! it destroys that list. Such lists are destroyed on a background thread, so that the caller
//! doesn't wait for the work of other streams.

use std::sync::Arc;

use ze_sys::*;

use crate::backend::ffi::background::When;
use crate::backend::ffi::{Context, Handle};

/// Owns a list's handle. It is shared by the [`CommandList`](super::CommandList) and the events
/// that the list has signalled, and destroys the list when the last of them releases it.
pub(crate) struct ListOwner {
    pub(super) context: Arc<Context>,
    pub(super) handle: Handle<_ze_command_list_handle_t>,
    /// Whether destroying it may wait for the device.
    pub(super) is_slow: bool,
}

impl Drop for ListOwner {
    fn drop(&mut self) {
        let driver = &self.context.driver;
        if self.is_slow && !driver.has_failed() {
            let list = Self {
                context: Arc::clone(&self.context),
                handle: Handle(self.handle.0),
                is_slow: false,
            };
            return driver.destroy_in_background(list, When::Soon);
        }
        // SAFETY: the user of a `CommandList` keeps it until its commands have finished. Only one
        // owner of a handle reaches this line.
        unsafe {
            release!(driver, zeCommandListDestroy(self.handle.0), on_failure_leak_parent: self.context)
        };
    }
}
