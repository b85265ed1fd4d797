//! Reads and writes one build's entry in the disk cache.

use std::sync::Arc;

use super::BuildInputs;
use crate::api::Device;
use crate::core::on_thread;
use crate::protocol::WaitMode;
use crate::toolchain::cache::{Cache, Entry, Key};

/// The cache, and the key of one build in it.
#[derive(Clone)]
pub(super) struct CacheLookup {
    cache: Arc<Cache>,
    key: Key,
    wait_mode: WaitMode,
}

impl CacheLookup {
    /// Computes the key of a build, and returns it with the cached entry, if there is one. Returns
    /// `None` if the cache is off.
    pub(super) async fn find(
        device: &Device,
        inputs: &BuildInputs,
        in_process: bool,
        wait_mode: WaitMode,
    ) -> Option<(Self, Option<Entry>)> {
        let cache = Arc::clone(device.runtime().cache()?);
        let (device, inputs) = (device.clone(), inputs.clone());
        let look_up = move || {
            let key = cache.key(
                in_process,
                &inputs.request(device.id),
                device.driver().properties(),
                device.properties(),
            );
            let entry = cache.get(&key);
            let lookup = Self {
                cache,
                key,
                wait_mode,
            };
            (lookup, entry)
        };
        run_file_io(wait_mode, look_up).await
    }

    pub(super) async fn store(self, entry: Entry) {
        run_file_io(self.wait_mode, move || self.cache.put(&self.key, &entry)).await;
    }

    pub(super) async fn remove(self) {
        run_file_io(self.wait_mode, move || self.cache.remove(&self.key)).await;
    }
}

/// Runs file I/O, on another thread if the caller is a future, so that it doesn't block the
/// executor. If no thread can be started, this skips the I/O and returns `None`.
async fn run_file_io<T: Send + 'static>(
    wait_mode: WaitMode,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if wait_mode != WaitMode::Async {
        return Some(work());
    }
    on_thread("ze-cache", || Ok(work())).await.ok()
}
