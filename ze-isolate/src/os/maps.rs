//! Reads `/proc/self/maps` with no allocation and no lock, so that a signal handler can.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

/// One line of `/proc/self/maps`, which describes one mapping.
#[derive(Debug, PartialEq, Eq)]
pub struct MapsEntry<'a> {
    pub addresses: Range<u64>,
    /// The offset in the file at which the mapping starts.
    pub offset: u64,
    /// The path of the mapped file. It is empty for anonymous memory.
    pub path: &'a [u8],
}

impl<'a> MapsEntry<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let hex = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut bounds = fields.next()?.split(|&byte| byte == b'-');
        Some(Self {
            addresses: hex(bounds.next()?)?..hex(bounds.next()?)?,
            offset: hex(fields.nth(1)?)?,
            path: fields.nth(2).unwrap_or_default().trim_ascii(),
        })
    }
}

/// Calls `visit` with each line, including its newline. Lines are truncated to 1,024 bytes.
pub fn for_each_line(mut visit: impl FnMut(&[u8])) {
    // The standard library copies a path that is this short to the stack.
    let Ok(mut file) = File::open("/proc/self/maps") else {
        return;
    };
    let (mut chunk, mut line, mut len) = ([0; 2048], [0; 1024], 0);
    while let Ok(count @ 1..) = file.read(&mut chunk) {
        for &byte in &chunk[..count] {
            line[len] = byte;
            if byte == b'\n' {
                visit(&line[..=len]);
                len = 0;
            } else if len + 1 < line.len() {
                len += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_keeps_its_spaces() {
        let line = b"7f00-7fff r-xp 00026000 fe:00 1234      /opt/my libs/a.so (deleted)\n";
        let region = MapsEntry {
            addresses: 0x7f00..0x7fff,
            offset: 0x26000,
            path: b"/opt/my libs/a.so (deleted)",
        };
        assert_eq!(MapsEntry::parse(line), Some(region));
    }
}
