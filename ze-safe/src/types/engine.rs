//! The parts of a device that run work.

use serde::{Deserialize, Serialize};

/// The part of a device that a stream, queue or list runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Engine {
    /// Runs kernels, and copies too.
    #[default]
    Compute,
    /// Only copies and fills, beside the compute engine's work. A device with no such engine uses
    /// its compute engine.
    Copy,
}
