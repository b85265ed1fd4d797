//! Serialises an [`ErrorKind`] as its name, since the standard library has no serde support.

use std::io::{Error, ErrorKind};

use serde::{Deserialize, Deserializer, Serializer};

/// The kinds that no `errno` value maps to.
const WITHOUT_ERRNO: [ErrorKind; 3] = [
    ErrorKind::InvalidData,
    ErrorKind::UnexpectedEof,
    ErrorKind::WriteZero,
];

/// The kind of an error that was serialised without one, or with an unknown one.
pub(super) fn other() -> ErrorKind {
    ErrorKind::Other
}

pub(super) fn serialize<S: Serializer>(kind: &ErrorKind, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&format!("{kind:?}"))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<ErrorKind, D::Error> {
    let name = String::deserialize(from)?;
    let of_errno = (1..=libc::EHWPOISON).map(|it| Error::from_raw_os_error(it).kind());
    let mut kinds = of_errno.chain(WITHOUT_ERRNO);
    let found = kinds.find(|kind| format!("{kind:?}") == name);
    Ok(found.unwrap_or_else(other))
}
