//! A safe API for Intel GPUs, over Level Zero.
