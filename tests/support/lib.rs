//! Helpers for the tests, mainly a runtime in either mode on the driver that `ZE_TEST_DRIVER`
//! names.
//!
//! If that variable is unset, the tests use the CPU device. `old`, `a770` and `b580` are Intel's
//! drivers with no GPU, which execute work only on the virtual card. `gpu` is a real card.

mod alone;
mod batches;
mod gpu;
mod heap;
mod kernels;
mod leaks;
#[cfg(doctest)]
mod manual;
mod process;
mod scale;
mod words;

pub use alone::{alone, eventually};
pub use batches::{CardCounts, as_backlog, stall_worker};
pub use gpu::{Gpu, Mode, driver, executes, on_card, test_driver};
pub use heap::{CountingAllocator, heap_allocations};
pub use kernels::kernel_file;
pub use leaks::{assert_live_objects, live_objects};
pub use process::{Process, signal_of};
pub use scale::{scaled, seed, setting};
pub use words::{Words, mix_in, stir};

/// Turns each function of a [`Gpu`] into a module with two tests, `in_process` and `isolated`.
///
/// Call it with parentheses, because rustfmt leaves a macro call with braces unformatted.
#[macro_export]
macro_rules! in_both_modes {
    ($(fn $name:ident($gpu:ident: $type:ty $(,)?) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($gpu: $type) -> ze_safe::Result<()> {
                $body
                Ok(())
            }

            #[test]
            fn in_process() {
                $crate::Gpu::test($crate::Mode::InProcess, run);
            }

            #[test]
            fn isolated() {
                $crate::Gpu::test($crate::Mode::Isolated, run);
            }
        }
    )*};
}

/// Asserts that a result is an error of this pattern, whose message holds each of the texts.
#[macro_export]
macro_rules! assert_error {
    ($result:expr, $pattern:pat $(, $text:expr)* $(,)?) => {
        match $result {
            Ok(_) => panic!("`{}` succeeded", stringify!($result)),
            Err(error) => {
                assert!(matches!(error, $pattern), "not {}: {error}", stringify!($pattern));
                $(assert!(error.to_string().contains($text), "no {:?} in: {error}", $text);)*
            }
        }
    };
}

/// Prints that a test is skipped and why. It writes to standard error directly, so that the test
/// harness doesn't capture the message.
pub fn skip(why: &str) {
    use std::io::Write;
    let thread = std::thread::current();
    let _ = writeln!(
        std::io::stderr(),
        "skipped {}: {why}",
        thread.name().unwrap_or("a test")
    );
}

/// Recurses until the thread runs out of stack.
pub fn overflow_stack() {
    let frame = std::hint::black_box([true; 256]);
    if frame[0] {
        overflow_stack();
    }
    std::hint::black_box(&frame);
}
