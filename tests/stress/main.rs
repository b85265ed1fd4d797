//! The runtime under faults, kills and load, on the CPU device.
//!
//! Counts are small unless `ZE_STRESS=full`, and `ZE_TEST_SEED` changes the random choices. The
//! tests assert outcomes: a deadline is only there to catch a hang.

mod chaos;
mod failures;
mod futures;
mod kills;
mod lifetimes;
mod pool;
mod support;
mod sweep;
