//! Opens a gate out of turn.
//!
//! A driver or a raw function may make an append wait for a gate. The command that opens it is then
//! in the ring behind that append, so the application repeats it as an aside.

#![allow(unsafe_code, reason = "the seam is unsafe to call")]

use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use ze_safe::seam::{Backend, Command, Id, Native, Observer};

use super::publisher::{Publisher, report_failure};
use super::threads;

/// How long the reader of the ring has to get there by itself.
const GRACE: Duration = Duration::from_millis(5);

static BACKEND: OnceLock<Weak<Native>> = OnceLock::new();
/// How many of these commands the reader has come to. Past one, its gate's id may be another's.
static REACHED: Mutex<u64> = Mutex::new(0);

pub fn install(backend: &Arc<Native>) {
    BACKEND.get_or_init(|| Arc::downgrade(backend));
}

/// Says that the reader has come to the next command that opens a gate.
#[cold]
pub fn reach() {
    *REACHED.lock() += 1;
}

pub fn open_if_held_up(number: u64, gate: Id) {
    let is_reached = || REACHED.try_lock().is_some_and(|reached| *reached > number);
    if is_reached() {
        return;
    }
    thread::sleep(GRACE);
    if !is_reached() {
        // The caller must stay out of the driver, to be there if that hangs. Without a thread, the
        // gate waits for its turn.
        let opener = thread::Builder::new().name("ze-gate".into());
        let _ = opener.spawn(move || open(number, gate));
    }
}

fn open(number: u64, gate: Id) {
    Publisher.thread_started();
    let (reached, command) = (REACHED.lock(), Command::OpenGate(gate));
    if *reached <= number
        && let Some(backend) = BACKEND.get().and_then(Weak::upgrade)
    {
        threads::begin(command.activity());
        // A refusal sticks to the gate, where a wait finds it.
        // SAFETY: this command may come from any thread. The gate was created before it was sent,
        // and is destroyed only after the reader has come to it, which the lock holds off.
        let _ = unsafe { backend.post(&command) };
        report_failure();
    }
}
