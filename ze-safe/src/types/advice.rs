//! Hints about shared memory.

use serde::{Deserialize, Serialize};

/// How a device is going to use shared memory. Advice never changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[doc(alias = "ze_memory_advice_t")]
#[non_exhaustive]
pub enum Advice {
    /// `true` says that the memory is read often and seldom written. `false` clears that advice.
    ReadMostly(bool),
    /// `true` says that the memory should stay on this device. `false` clears that advice.
    PreferDevice(bool),
    /// `true` says that the memory should be cached, and `false` that it should bypass the cache.
    Cached(bool),
}
