//! Feeds `ze-spirv` arbitrary bytes. From the root of the repository:
//!
//! ```sh
//! mkdir -p fuzz/corpus/parse
//! cargo fuzz run -s none parse fuzz/corpus/parse kernels/reader -- \
//!     -max_total_time=600 -max_len=16384 -timeout=2 -malloc_limit_mb=64
//! ```
//!
//! The crate has no `unsafe`, so it needs no sanitizer, and thus no nightly toolchain.

#![no_main]

#[path = "../../ze-spirv/tests/reader/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::check(bytes);
});
