//! Reads what the program passes to the driver.
//!
//! The reads go through `/proc/self/mem`, so a bad pointer only makes them fail. If it is going to
//! crash the program, it does so in the driver, as it would with no shim.

use std::ffi::c_char;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// The largest module, and the longest string, that is recorded.
const MAX_BYTES: usize = 1 << 30;

pub struct Memory(File);

impl Memory {
    pub fn open() -> Option<Self> {
        File::open("/proc/self/mem").ok().map(Self)
    }

    pub fn bytes<T>(&self, start: *const T, len: usize) -> Option<Vec<u8>> {
        let mut bytes = (len <= MAX_BYTES).then(|| vec![0; len])?;
        self.0.read_exact_at(&mut bytes, start.addr() as u64).ok()?;
        Some(bytes)
    }

    /// The bytes of a C string, as far as they can be read.
    pub fn string(&self, start: *const c_char) -> Vec<u8> {
        let (mut text, mut chunk) = (Vec::new(), [0; 1024]);
        while text.len() < MAX_BYTES
            && let Ok(count @ 1..) =
                (self.0).read_at(&mut chunk, start.wrapping_add(text.len()).addr() as u64)
        {
            let end = chunk[..count].iter().position(|&byte| byte == 0);
            text.extend(&chunk[..end.unwrap_or(count)]);
            if end.is_some() {
                break;
            }
        }
        text
    }

    /// Up to 8 bytes, as many as can be read, followed by zeros.
    pub fn word<T>(&self, start: *const T) -> [u8; 8] {
        let mut word = [0; 8];
        let _ = self.0.read_at(&mut word, start.addr() as u64);
        word
    }

    /// The element of an array at `index`.
    ///
    /// # Safety
    /// Any bytes are a valid `T`, as they are for the types of the C API.
    pub unsafe fn read<T>(&self, array: *const T, index: usize) -> Option<T> {
        let bytes = self.bytes(array.wrapping_add(index), size_of::<T>())?;
        // SAFETY: there are as many bytes as a `T` has.
        Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }
}
