//! The kernel's log: a regular file in the format of `/dev/kmsg`.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, process};

use rustix::time::ClockId;

use crate::clock::host_time;
use crate::model::PCI_ADDRESS;
use crate::settings::settings;

pub const SHARED_LOG: &str = "/dev/kmsg";

#[derive(Clone, Copy)]
pub enum Level {
    Warning = 4,
    Notice = 5,
    Info = 6,
}

/// The file that holds this process's log.
pub fn path() -> String {
    match &settings().log {
        Some(name) => format!("/dev/ze-card/kmsg-{name}"),
        None => SHARED_LOG.to_owned(),
    }
}

/// Logs a line as it is.
pub fn write(level: Level, text: fmt::Arguments<'_>) {
    static SEQUENCE: AtomicU64 = AtomicU64::new(1);
    let number = SEQUENCE.fetch_add(1, Ordering::Relaxed);
    let time = host_time(ClockId::Monotonic).as_micros();
    let record = format!("{},{number},{time},-;{text}\n", level as u8);
    let written = File::options().append(true).create(true).open(path());
    if let Err(error) = written.and_then(|mut log| log.write_all(record.as_bytes())) {
        stop!("cannot write to {}: {error}", path());
    }
}

/// Logs a line under the name of the card's kernel driver.
pub fn write_drm(level: Level, text: fmt::Arguments<'_>) {
    let driver = settings().model.kernel_driver.name();
    write(level, format_args!("{driver} {PCI_ADDRESS}: [drm] {text}"));
}

/// The creator of a queue, as the log names it.
#[derive(Debug)]
pub struct Task {
    pub name: String,
    pub id: u32,
}

impl Task {
    pub fn current() -> Self {
        let name = rustix::thread::name().unwrap_or_default();
        Self {
            name: name.to_string_lossy().into_owned(),
            id: process::id(),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.name, self.id)
    }
}
