//! Feeds the reader of captures arbitrary bytes. From the root of the repository:
//!
//! ```sh
//! mkdir -p fuzz/corpus/capture && cp ze-cli/tests/capture/*.zecapture fuzz/corpus/capture
//! cargo fuzz run -s none capture -- -max_total_time=600 -max_len=32768 -timeout=2 -malloc_limit_mb=64
//! ```

#![no_main]

#[path = "../../ze-cli/tests/capture/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::check(bytes);
});
