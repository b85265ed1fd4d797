//! Fences, with which the host waits for one replay of a command list.

use std::fmt;
use std::time::Duration;

use crate::api::event::SubmittedSignal;
use crate::core::block_on_timeout;
use crate::protocol::WaitMode;
use crate::types::Result;

/// Lets the host wait for one replay of a command list. It comes from
/// [`Queue::submit`](crate::Queue::submit). Dropping it neither waits for the replay nor cancels
/// it.
#[doc(alias = "ze_fence_handle_t", alias = "zeFenceCreate")]
pub struct Fence(pub(super) SubmittedSignal);

impl Fence {
    /// Returns whether the replay has finished, without waiting for it.
    ///
    /// # Errors
    /// The failure of the replay.
    #[doc(alias = "zeFenceQueryStatus")]
    pub fn is_done(&self) -> Result<bool> {
        self.0.is_done()
    }

    /// Blocks until the replay has finished.
    #[doc(alias = "zeFenceHostSynchronize")]
    pub fn wait(&self) -> Result<()> {
        self.0.wait_blocking()
    }

    /// [`wait`](Self::wait), with [`Error::Timeout`](crate::Error::Timeout) after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.0.wait(wait_mode))
    }

    /// [`wait`](Self::wait) as a future.
    pub async fn wait_async(&self) -> Result<()> {
        self.0.wait(WaitMode::Async).await
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fence").finish_non_exhaustive()
    }
}
