//! Warns the user of a problem before it has caused an error.

use std::io;

use parking_lot::Mutex;
use tracing::Level;

/// Logs a warning through `tracing`. If no subscriber is listening, it prints the warning to
/// standard error instead, once for each distinct message. Otherwise a program could die of "Bus
/// error" with no explanation.
pub fn notify(message: &str) {
    static PRINTED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    if tracing::event_enabled!(Level::WARN) {
        return tracing::warn!("{message}");
    }
    let mut printed = PRINTED.lock();
    if !printed.iter().any(|earlier| earlier == message) {
        printed.push(message.to_owned());
        // This bypasses the lock of `io::stderr`, whose holder may be waiting for this thread.
        // Unlike `eprintln!`, it doesn't panic if standard error is closed.
        let _ = rustix::io::write(io::stderr(), format!("warning: {message}\n").as_bytes());
    }
}
