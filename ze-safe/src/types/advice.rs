//! Hints about shared memory.

use serde::{Deserialize, Serialize};

/// How a device is going to use shared memory. Advice never changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[doc(alias = "ze_memory_advice_t")]
#[non_exhaustive]
pub enum Advice {
    /// It is read often and written seldom, or no longer so.
    ReadMostly(bool),
    /// It should stay on this device, or no longer so.
    PreferDevice(bool),
    /// It should be cached, or bypass the cache.
    Cached(bool),
}
