//! What holds for any bytes that are read as a capture. The fuzz target uses this too.

use ze_safe::__private::capture::Capture;

/// Corrects the checksum, so that the rest of the reader is reached. Returns the bytes if they are
/// accepted.
pub fn check(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = bytes.to_vec();
    Capture::update_checksum(&mut bytes);
    match Capture::parse(&bytes) {
        Ok(capture) => {
            let written = capture.to_bytes().expect("what was read can be written");
            assert_eq!(Capture::parse(&written).unwrap(), capture);
            Some(bytes)
        }
        Err(error) => {
            assert!(error.to_string().contains("help:"), "{error}");
            None
        }
    }
}
