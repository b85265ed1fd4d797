//! Pointers into the driver's memory, which arrive in the arguments of ioctls.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;

/// A pointer from the driver, which is valid until the ioctl that carries it returns.
///
/// The methods are safe because the card only ever gets one from such an argument, and uses it as
/// Linux's interface says. Where Linux would return `EFAULT` for a wild pointer, the card crashes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct UserPointer(u64);

impl UserPointer {
    /// # Safety
    ///
    /// `argument` must be valid as the argument of the ioctl that it is passed to.
    pub unsafe fn new(argument: *mut c_void) -> Self {
        Self(argument.expose_provenance() as u64)
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The pointer's bits, for a field that holds either a pointer or a number.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// The pointer just after `count` values of this type.
    pub fn after<T>(self, count: usize) -> Self {
        Self(self.0 + (count * size_of::<T>()) as u64)
    }

    fn get<T>(self) -> Result<*mut T, Errno> {
        if self.is_null() {
            return Err(Errno::FAULT);
        }
        Ok(ptr::with_exposed_provenance_mut(self.0 as usize))
    }

    pub fn read<T: Pod>(self) -> Result<T, Errno> {
        // SAFETY: see the type's documentation. Any bytes are a valid `T`.
        Ok(unsafe { self.get::<T>()?.read_unaligned() })
    }

    pub fn read_array<T: Pod>(self, count: u32) -> Result<Vec<T>, Errno> {
        let element = |index| self.after::<T>(index).read();
        (0..count as usize).map(element).collect()
    }

    pub fn write<T: Pod>(self, value: T) -> Result<(), Errno> {
        self.write_bytes(bytemuck::bytes_of(&value))
    }

    pub fn write_bytes(self, bytes: &[u8]) -> Result<(), Errno> {
        // SAFETY: see the type's documentation.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.get()?, bytes.len()) };
        Ok(())
    }

    /// A user fence, which other threads use at the same time.
    pub fn fence(&self) -> Result<&AtomicU64, Errno> {
        let fence = self.get::<u64>()?;
        if !fence.is_aligned() {
            return Err(Errno::INVAL);
        }
        // SAFETY: see the type's documentation. The alignment was just checked.
        Ok(unsafe { AtomicU64::from_ptr(fence) })
    }

    pub fn signal(self, value: u64) -> Result<(), Errno> {
        self.fence()?.store(value, Ordering::Release);
        Ok(())
    }
}
