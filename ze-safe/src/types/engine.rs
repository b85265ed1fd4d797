//! The parts of a device that run work.

use serde::{Deserialize, Serialize};

/// The part of a device that a stream, queue or list runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Engine {
    /// The compute engine, which runs kernels, copies and fills.
    #[default]
    Compute,
    /// The copy engine, which runs only copies and fills, concurrently with the compute engine. A
    /// device that has no copy engine uses its compute engine instead, and so does a stream on Intel's
    /// drivers before release 22.49.
    Copy,
}
