//! The format of an entry.
//!
//! | bytes | field |
//! |---|---|
//! | 8 | `ZECACHE`, and the format's version as a byte |
//! | 32 | the key, so that a renamed file is not mistaken for another build's |
//! | 8 | the length of the log |
//! | | the build log, then the binary |
//! | 4 | the CRC-32 of all that comes before |
//!
//! Numbers are little-endian.

use std::sync::Arc;

use super::Key;

const MAGIC: &[u8; 8] = b"ZECACHE\x01";

/// The result of a build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub binary: Arc<[u8]>,
    pub log: String,
}

impl Entry {
    pub(super) fn encode(&self, key: &Key) -> Vec<u8> {
        let log_length = (self.log.len() as u64).to_le_bytes();
        let fields: [&[u8]; _] = [
            MAGIC,
            &key.0,
            &log_length,
            self.log.as_bytes(),
            &self.binary,
        ];
        let mut bytes = fields.concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(super) fn decode(key: &Key, bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let rest = body.strip_prefix(MAGIC)?.strip_prefix(&key.0)?;
        let (log_length, rest) = rest.split_first_chunk()?;
        let log_length = u64::from_le_bytes(*log_length).try_into().ok()?;
        let (log, binary) = rest.split_at_checked(log_length)?;
        Some(Self {
            binary: binary.into(),
            log: str::from_utf8(log).ok()?.to_owned(),
        })
    }
}
