//! Text files, however an editor has saved them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::bytes::Bytes;

/// Reads a file of at most `limit` bytes. A pipe or a device that never ends is too large too.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let too_large = || {
        let problem = format!("it is larger than {}", Bytes(limit));
        io::Error::new(io::ErrorKind::FileTooLarge, problem)
    };
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let length = file.take(limit + 1).read_to_end(&mut bytes)?;
    if length as u64 > limit {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

/// The text in `bytes`, with no byte-order mark, and `\n` for each line's end. They may be UTF-8,
/// UTF-16, UTF-32 or an 8-bit encoding, which is read as Latin-1. `None` if they aren't text.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] => utf32(bytes, u32::from_le_bytes)?,
        [0, 0, 0xfe, 0xff, ..] => utf32(bytes, u32::from_be_bytes)?,
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => {
                let unmarked = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
                unmarked.iter().copied().map(char::from).collect()
            }
        },
    };
    // A C string keeps its terminator, and DOS ended a file with Ctrl-Z.
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\0', '\x1a']);
    let is_binary = |it: char| it.is_ascii_control() && !it.is_whitespace() && it != '\x1b';
    if text.contains(is_binary) {
        return None;
    }
    // A mark in the middle comes from joining files.
    let text = text
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    Some(text.replace("\n\u{feff}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (units, []) = bytes.as_chunks() else {
        return None;
    };
    char::decode_utf16(units.iter().copied().map(unit))
        .map(Result::ok)
        .collect()
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Option<String> {
    let (units, []) = bytes.as_chunks() else {
        return None;
    };
    units
        .iter()
        .copied()
        .map(unit)
        .map(char::from_u32)
        .collect()
}
