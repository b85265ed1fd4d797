//! Reads the messages of `i915` and `xe` from the kernel log.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};

use super::Machine;

/// A limit on the records read, so that reading ends even if the kernel logs faster than we read.
const MAX_RECORDS: usize = 200_000;
/// The size of the read buffer. A read of `/dev/kmsg` fails if a whole record doesn't fit.
const MAX_RECORD_BYTES: usize = 16 << 10;

/// A line of the kernel's log that is about an Intel GPU.
#[derive(Clone, Debug)]
pub struct LogLine {
    /// How long ago it was logged, not counting time spent suspended.
    pub age: Duration,
    /// The GPU's PCI address.
    pub address: String,
    /// The line.
    pub text: String,
}

pub(super) fn read(machine: &Machine) -> Option<Vec<LogLine>> {
    let file = File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(machine.path("/dev/kmsg"))
        .ok()?;
    let now = machine.uptime.unwrap_or_else(|| {
        Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
    });
    let records = BufReader::with_capacity(MAX_RECORD_BYTES, file).split(b'\n');
    let lines = records
        .take(MAX_RECORDS)
        // `EPIPE` means that some records were overwritten. The rest can still be read.
        .filter(|record| !matches!(record, Err(it) if it.kind() == ErrorKind::BrokenPipe))
        .map_while(Result::ok)
        .filter_map(|record| parse(&String::from_utf8_lossy(&record), now));
    Some(lines.collect())
}

/// A record is `priority,number,microseconds,flags;text`.
fn parse(record: &str, now: Duration) -> Option<LogLine> {
    let (header, text) = record.split_once(';')?;
    let time = Duration::from_micros(header.split(',').nth(2)?.parse().ok()?);
    let prefixes = ["i915 ", "xe ", "Fence expiration time out i915-"];
    let rest = prefixes.iter().find_map(|it| text.strip_prefix(it))?;
    let address = rest.get(..rest.find('.')? + 2)?;
    Some(LogLine {
        age: now.saturating_sub(time),
        address: address.to_owned(),
        text: text.to_owned(),
    })
}
