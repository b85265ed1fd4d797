//! Reads files, and turns their bytes into text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, mem::decode_latin1};

/// Reads a file of at most `limit` bytes, which is a whole number of MiB or GiB. The limit also
/// applies to a pipe or a device.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let too_large = || {
        let problem = match limit >> 30 {
            0 => format!("it is larger than {} MiB", limit >> 20),
            gibibytes => format!("it is larger than {gibibytes} GiB"),
        };
        io::Error::new(io::ErrorKind::FileTooLarge, problem)
    };
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let length = file.take(limit + 1).read_to_end(&mut bytes)?;
    if length as u64 > limit {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Decodes UTF-16 or UTF-32 that starts with a byte-order mark, UTF-8, or else Latin-1. Every line of
/// the result ends in `\n`. Returns `None` if the bytes aren't text.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let text = match bytes {
        // `encoding_rs` has no UTF-32.
        [0xff, 0xfe, 0, 0, rest @ ..] => utf32(rest, u32::from_le_bytes)?.into(),
        [0, 0, 0xfe, 0xff, rest @ ..] => utf32(rest, u32::from_be_bytes)?.into(),
        _ => {
            let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
            let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
            text.or_else(|| (encoding == UTF_8).then(|| decode_latin1(&bytes[mark..])))?
        }
    };
    // A C string ends in NUL, and a DOS file in Ctrl-Z.
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\0', '\x1a']);
    let is_binary = |it: char| it.is_ascii_control() && !it.is_whitespace() && it != '\x1b';
    // A line can also start with a byte-order mark, where two files were joined.
    let replacements = [
        ("\r\r\n", "\n"),
        ("\r\n", "\n"),
        ("\r", "\n"),
        ("\n\u{feff}", "\n"),
    ];
    let replace = |text: String, (from, to)| text.replace(from, to);
    (!text.contains(is_binary)).then(|| replacements.into_iter().fold(text.into(), replace))
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Option<String> {
    let (units, []) = bytes.as_chunks() else {
        return None;
    };
    units.iter().map(|&it| char::from_u32(unit(it))).collect()
}
