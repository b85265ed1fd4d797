//! One build's place in the disk cache.

use std::sync::Arc;

use super::Recipe;
use crate::Device;
use crate::cache::{Cache, Entry, Key};
use crate::seam::Pace;
use crate::session::on_thread;

#[derive(Clone)]
pub(super) struct Slot {
    cache: Arc<Cache>,
    key: Key,
    pace: Pace,
}

impl Slot {
    /// The slot for a build and what it holds, unless the cache is off.
    pub(super) async fn find(
        device: &Device,
        recipe: &Recipe,
        in_process: bool,
        pace: Pace,
    ) -> Option<(Self, Option<Entry>)> {
        let cache = Arc::clone(device.runtime().cache()?);
        let (device, recipe) = (device.clone(), recipe.clone());
        let look_up = move || {
            let key = cache.key(
                in_process,
                &recipe.request(device.id),
                device.driver().properties(),
                device.properties(),
            );
            let entry = cache.get(&key);
            (Self { cache, key, pace }, entry)
        };
        on_disk(pace, look_up).await
    }

    pub(super) async fn fill(self, entry: Entry) {
        on_disk(self.pace, move || self.cache.put(&self.key, &entry)).await;
    }

    pub(super) async fn clear(self) {
        on_disk(self.pace, move || self.cache.remove(&self.key)).await;
    }
}

/// Keeps the disk from holding up an executor. With no thread to be had, the work is left undone.
async fn on_disk<T: Send + 'static>(
    pace: Pace,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if pace != Pace::Async {
        return Some(work());
    }
    on_thread("ze-cache", || Ok(work())).await.ok()
}
