//! Tells the user what can't wait for an error.

use std::io;

use parking_lot::Mutex;
use tracing::Level;

/// Logs a warning. If no `tracing` subscriber takes it, it goes to standard error, though only the
/// first time: a program that is about to die of "Bus error" must not do so in silence.
pub fn notify(message: &str) {
    static PRINTED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    if tracing::event_enabled!(Level::WARN) {
        return tracing::warn!("{message}");
    }
    let mut printed = PRINTED.lock();
    if !printed.iter().any(|earlier| earlier == message) {
        printed.push(message.to_owned());
        // Past Rust's lock, whose holder may be waiting for this thread. A closed standard error is
        // no reason to panic, as `eprintln!` would.
        let _ = rustix::io::write(io::stderr(), format!("warning: {message}\n").as_bytes());
    }
}
