//! What the card tells the person who runs a test.

use std::fs::File;
use std::io::Write;
use std::{env, fmt, panic, process};

/// `cargo xtask with-card` fails its command if this file is not empty at the end.
const STOP_RECORD: &str = "/dev/ze-card/stopped";

/// `EX_SOFTWARE` of `sysexits.h`.
const STOP_STATUS: i32 = 70;

/// Ends the process because the card can't go on faithfully, and says why.
macro_rules! stop {
    ($($message:tt)*) => {
        $crate::report::stop(format_args!($($message)*))
    };
}

/// Prints a line if `ZE_CARD_TRACE` is set.
macro_rules! trace {
    ($($message:tt)*) => {
        if $crate::settings::settings().trace {
            $crate::report::print(format_args!($($message)*));
        }
    };
}

/// Writes a line to standard error, bypassing `std`'s lock, which the application may hold.
pub fn print(message: fmt::Arguments<'_>) {
    let line = format!("ze-card: {message}\n");
    let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
}

/// Prints the reason and ends the process. A test may survive the end of a worker, so the reason is
/// also appended to `STOP_RECORD`, which makes the whole command fail.
#[cold]
#[allow(unsafe_code)]
pub fn stop(reason: fmt::Arguments<'_>) -> ! {
    print(format_args!("stopped: {reason}"));
    if let Ok(mut record) = File::options().append(true).open(STOP_RECORD) {
        let program = env::current_exe().unwrap_or_default();
        let line = format!("{}[{}]: {reason}\n", program.display(), process::id());
        let _ = record.write_all(line.as_bytes());
    }
    // SAFETY: `_exit` has no preconditions. Unlike `exit` it runs no handler of the driver's, which
    // would wait for the card.
    unsafe { libc::_exit(STOP_STATUS) }
}

/// Makes a panic in the card call `stop`. The application has its own copy of `std`, so its panic
/// hook is not affected.
pub fn stop_on_panic() {
    panic::set_hook(Box::new(|panic| stop!("the card {panic}")));
}
