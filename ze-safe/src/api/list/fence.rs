//! The end of one replay.

use std::fmt;
use std::time::Duration;

use crate::api::event::Signal;
use crate::core::block_on_timeout;
use crate::protocol::WaitMode;
use crate::types::Result;

/// Tells the host when one replay has finished. Dropping it neither waits nor cancels.
#[doc(alias = "ze_fence_handle_t", alias = "zeFenceCreate")]
pub struct Fence(pub(super) Signal);

impl Fence {
    /// Whether the replay has finished.
    ///
    /// # Errors
    /// Its failure.
    #[doc(alias = "zeFenceQueryStatus")]
    pub fn is_done(&self) -> Result<bool> {
        self.0.is_done()
    }

    /// Waits for the replay.
    #[doc(alias = "zeFenceHostSynchronize")]
    pub fn wait(&self) -> Result<()> {
        self.0.block()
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
