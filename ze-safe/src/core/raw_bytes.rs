//! Bytes that can be copied, but never borrowed, because a worker may be able to write them.

#![allow(unsafe_code, reason = "copies from a raw pointer")]

use std::marker::PhantomData;
use std::ptr::NonNull;

/// Like a `&[u8]`, but it doesn't promise the compiler that the bytes stay unchanged. If another
/// process writes them during a copy, the copy is wrong, but its bytes are still initialised.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawBytes<'a>(NonNull<[u8]>, PhantomData<&'a [u8]>);

impl RawBytes<'_> {
    /// # Safety
    /// For the result's lifetime, `bytes` must be readable, and this process must not write them.
    pub(super) unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        Self(bytes, PhantomData)
    }

    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    /// Fills `to` with the bytes from `offset` on.
    pub(crate) fn copy_to(self, offset: usize, to: &mut [u8]) {
        assert!(offset <= self.len() && to.len() <= self.len() - offset);
        // SAFETY: the source is in bounds. This process may not write it, so `to` doesn't overlap it.
        unsafe {
            let from = self.0.cast::<u8>().add(offset);
            from.copy_to_nonoverlapping(NonNull::from(&mut *to).cast(), to.len());
        }
    }
}

impl<'a> From<&'a [u8]> for RawBytes<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.into(), PhantomData)
    }
}

/// Copies `from` into `to`, which has the same length, without making a reference to `to`.
///
/// # Safety
/// `to` must be writable, and nothing else in this process may use it during the call.
pub(super) unsafe fn copy_into(to: NonNull<[u8]>, from: &[u8]) {
    assert_eq!(to.len(), from.len());
    // SAFETY: both have this length, and the caller guarantees that `from` doesn't overlap `to`.
    unsafe { (to.cast::<u8>()).copy_from_nonoverlapping(NonNull::from(from).cast(), from.len()) };
}
