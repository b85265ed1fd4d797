//! The bytes of a capture. Numbers in the header are little-endian.
//!
//! | bytes | field |
//! |---|---|
//! | 8 | `ZESAFEcp` |
//! | 4 | the format's version, 1 |
//! | 4 | the CRC-32 of all that follows |
//! | 4 | the length of the description |
//! | | the description: a [`Capture`] without its data, in postcard's encoding |
//! | | [`Capture::data`] |

use super::Capture;
use crate::types::{Bytes, Error, Result};

const MAGIC: &[u8; 8] = b"ZESAFEcp";
const VERSION: u32 = 1;

/// The most bytes in a capture.
pub const MAX_FILE_LEN: u64 = 1 << 30;
/// The most bytes in its description, each of which can take a few dozen in memory.
const MAX_DESCRIPTION_LEN: usize = 32 << 20;

impl Capture {
    /// Returns the bytes of the file, or the reason that [`parse`](Self::parse) would refuse them.
    pub fn to_bytes(&self) -> Result<Vec<u8>, String> {
        self.check()?;
        let description = postcard::to_stdvec(self).map_err(|it| it.to_string())?;
        let len = (description.len() as u32).to_le_bytes();
        let header = [MAGIC.as_slice(), &VERSION.to_le_bytes(), &[0; 4], &len].concat();
        let file_len = header.len() + description.len() + self.data.len();
        check_lengths(file_len, description.len())?;
        let mut bytes = [header.as_slice(), &description, &self.data].concat();
        Self::update_checksum(&mut bytes);
        Ok(bytes)
    }

    /// Makes a file's checksum match its other bytes. A fuzzer needs this to get past the header.
    pub fn update_checksum(bytes: &mut [u8]) {
        if let Some((header, rest)) = bytes.split_first_chunk_mut::<16>() {
            header[12..].copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
        }
    }

    /// Reads a file. In the result, every key names an object and every range is in bounds.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the bytes are not a capture, have another version, or are damaged.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let Some(mut rest) = bytes.strip_prefix(MAGIC) else {
            return Err(Error::invalid(
                "this is not a capture",
                "give a `.zecapture` file, which a program writes if ZE_SAFE_CAPTURE names a folder",
            ));
        };
        match take_number(&mut rest) {
            Some(version) if version != VERSION => Err(Error::invalid(
                format!("the capture has format version {version}, and this reads {VERSION}"),
                "use the `ze` command of the release that wrote it",
            )),
            _ => Self::parse_body(rest, bytes.len()).map_err(|problem| {
                Error::invalid(
                    format!("the capture is damaged: {problem}"),
                    "copy the file again as binary data, or capture the failure again",
                )
            }),
        }
    }

    fn parse_body(mut rest: &[u8], file_len: usize) -> Result<Self, String> {
        if take_number(&mut rest) != Some(crc32fast::hash(rest)) {
            return Err("it has been cut off or changed".into());
        }
        let len = take_number(&mut rest).ok_or("it has no description")? as usize;
        check_lengths(file_len, len)?;
        let (description, data) = (rest.split_at_checked(len)).ok_or("it is too short")?;
        let Ok((mut capture, [])) = postcard::take_from_bytes::<Self>(description) else {
            return Err("its description can't be decoded".into());
        };
        capture.data = data.into();
        capture.check().map(|()| capture)
    }
}

fn take_number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?))
}

fn check_lengths(file: usize, description: usize) -> Result<(), String> {
    let limits = [
        ("it", file as u64, MAX_FILE_LEN),
        (
            "its description",
            description as u64,
            MAX_DESCRIPTION_LEN as u64,
        ),
    ];
    match limits.into_iter().find(|(_, len, limit)| len > limit) {
        Some((what, len, limit)) => Err(format!(
            "{what} has {len} bytes, and the limit is {}",
            Bytes(limit)
        )),
        None => Ok(()),
    }
}
