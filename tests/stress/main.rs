//! Tests of the runtime under injected faults, worker kills and heavy load, on the CPU device.
//!
//! Iteration counts are small unless `ZE_STRESS=full` is set, and `ZE_TEST_SEED` changes the random
//! choices. The tests check results and never speed: their deadlines exist only to catch hangs.

mod chaos;
mod failures;
mod futures;
mod kills;
mod lifetimes;
mod pool;
mod support;
mod sweep;
