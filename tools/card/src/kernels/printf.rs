//! Sends a kernel's `printf` through the driver's buffer, so that the driver decides when it shows.
//!
//! The buffer starts with the offset of its free part. A record is the host address of a format
//! string, followed by the values. The interpreter has already formatted the text, so the card's
//! records are formats with no values.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::engine::Printer;
use crate::memory::{AddressSpace, PageFault};

/// The size of the driver's buffer.
const CAPACITY: u32 = 4 << 20;

/// The driver cuts a format off at 16 KiB, and escaping can double a text's length.
const LONGEST_TEXT: usize = 4 << 10;

/// Every format string so far. None is ever freed, because the card can't tell when the driver has
/// read one.
static FORMATS: Mutex<BTreeSet<Box<[u8]>>> = Mutex::new(BTreeSet::new());

#[derive(Debug)]
pub struct PrintfBuffer<'a> {
    space: &'a AddressSpace,
    /// The address of the driver's buffer. If there is none, the text goes straight to standard
    /// output.
    address: Option<u64>,
}

impl<'a> PrintfBuffer<'a> {
    pub fn new(space: &'a AddressSpace, address: Option<u64>) -> Self {
        Self { space, address }
    }

    /// Returns whether there was room.
    fn append(&self, buffer: u64, text: &[u8]) -> Result<bool, PageFault> {
        let parts: Vec<_> = text.split(|&byte| byte == b'%').collect();
        let format: Box<[u8]> = [&parts.join(&b"%%"[..])[..], b"\0"].concat().into();

        // The lock also makes the threads of a launch take turns with the buffer.
        let mut formats = FORMATS.lock();
        formats.insert(format.clone());
        let address = formats
            .get(&format)
            .map_or(0, |it| it.as_ptr().expose_provenance());
        let record = address.to_le_bytes();
        let offset = self.space.load(buffer)?;
        let end = offset.saturating_add(record.len() as u32);
        if end <= CAPACITY {
            self.space.write(buffer + u64::from(offset), &record)?;
            self.space.store(buffer, end)?;
        }
        Ok(end <= CAPACITY)
    }
}

impl Printer for PrintfBuffer<'_> {
    fn print(&self, text: &[u8]) -> bool {
        let Some(buffer) = self.address else {
            return rustix::io::write(rustix::stdio::stdout(), text) == Ok(text.len());
        };
        text.chunks(LONGEST_TEXT).all(|text| {
            let appended = self.append(buffer, text);
            appended.unwrap_or_else(|fault| stop!("cannot reach the printf buffer: {fault}"))
        })
    }
}
