//! The application's pointers.
//!
//! Only a C call can make a [`Const`] or a [`Mut`], and its caller promises that each is null or
//! points at what the headers say. So reading or writing one value is safe. How long an array is
//! depends on another argument, so that takes `unsafe`.

use std::any::type_name;
use std::ffi::{CStr, c_char};
use std::slice;

use ze_sys::*;

use crate::error::{Result, require};

/// The type in which a function of `calls` takes an argument.
pub(super) trait Parameter {
    /// The type in the headers.
    type Raw;

    /// # Safety
    ///
    /// A pointer must be null, misaligned, or valid for its use until the call returns.
    unsafe fn from_raw(raw: Self::Raw) -> Self;

    /// The argument as a handle, or 0.
    fn handle(_: &Self::Raw) -> usize {
        0
    }
}

macro_rules! plain_parameters {
    ($($type:ty),*) => {$(
        impl Parameter for $type {
            type Raw = Self;

            unsafe fn from_raw(raw: Self) -> Self {
                raw
            }
        }
    )*};
}

plain_parameters!(u32, u64, usize, ze_memory_advice_t, *const std::ffi::c_void);

/// A handle, or an address that the call itself does not follow.
impl<T> Parameter for *mut T {
    type Raw = Self;

    unsafe fn from_raw(raw: Self) -> Self {
        raw
    }

    fn handle(raw: &Self) -> usize {
        raw.addr()
    }
}

/// A `const T *` argument.
#[derive(Clone, Copy)]
pub(super) struct Const<T>(*const T);

/// A `T *` argument.
#[derive(Clone, Copy)]
pub(super) struct Mut<T>(*mut T);

impl<T> Parameter for Const<T> {
    type Raw = *const T;

    unsafe fn from_raw(raw: *const T) -> Self {
        Self(raw)
    }
}

impl<T> Parameter for Mut<T> {
    type Raw = *mut T;

    unsafe fn from_raw(raw: *mut T) -> Self {
        Self(raw)
    }
}

fn check<T>(pointer: *const T) -> Result {
    let name = || type_name::<T>().rsplit("::").next().unwrap_or_default();
    require!(
        !pointer.is_null(),
        ZE_RESULT_ERROR_INVALID_NULL_POINTER,
        "the pointer to `{}` is null",
        name()
    );
    require!(
        pointer.is_aligned(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "the pointer to `{}`, {pointer:p}, is misaligned",
        name()
    );
    Ok(())
}

impl<T: Copy> Const<T> {
    pub fn optional(self) -> Option<Self> {
        (!self.0.is_null()).then_some(self)
    }

    /// The address, once it is known to be neither null nor misaligned.
    pub fn checked(self) -> Result<*const T> {
        check(self.0).map(|()| self.0)
    }

    pub fn read(self) -> Result<T> {
        // SAFETY: by the type's invariant, a pointer that passes the check is valid.
        Ok(unsafe { self.checked()?.read() })
    }

    /// # Safety
    ///
    /// `count` must be the length that the application gave for this array, and the slice must not
    /// outlive the call.
    pub unsafe fn slice<'a>(self, count: usize) -> Result<&'a [T]> {
        if count == 0 {
            return Ok(&[]);
        }
        require!(
            count <= isize::MAX as usize / size_of::<T>(),
            ZE_RESULT_ERROR_INVALID_SIZE,
            "an array of {count} items does not fit in the address space"
        );
        // SAFETY: the pointer is valid for `count` items.
        Ok(unsafe { slice::from_raw_parts(self.checked()?, count) })
    }
}

impl Const<c_char> {
    /// # Safety
    ///
    /// The headers must call this a null-terminated string, and it must not outlive the call.
    pub unsafe fn string<'a>(self) -> Result<&'a [u8]> {
        // SAFETY: it is a C string.
        Ok(unsafe { CStr::from_ptr(self.checked()?) }.to_bytes())
    }
}

impl<T: Copy> Mut<T> {
    pub fn optional(self) -> Option<Self> {
        (!self.0.is_null()).then_some(self)
    }

    pub fn as_const(self) -> Const<T> {
        Const(self.0)
    }

    pub fn write(self, value: T) -> Result {
        self.write_with(|| Ok(value))
    }

    /// Writes an output that the headers call optional.
    pub fn write_if_wanted(self, value: T) -> Result {
        self.optional().map_or(Ok(()), |it| it.write(value))
    }

    /// Checks the pointer first, so that no object is created only to be lost.
    pub fn write_with(self, create: impl FnOnce() -> Result<T>) -> Result {
        check(self.0)?;
        let value = create()?;
        // SAFETY: by the type's invariant, a pointer that passes the check is valid.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// Answers a count-then-fill call, with `put` for each item that the application has room for.
    ///
    /// # Safety
    ///
    /// `count` must be the argument that gives this array's length.
    pub unsafe fn enumerate_with<Item>(
        self,
        count: Mut<u32>,
        items: impl IntoIterator<Item = Item>,
        put: impl Fn(Self, Item) -> Result,
    ) -> Result {
        let room = count.as_const().read()? as usize;
        if room == 0 || self.0.is_null() {
            return count.write(items.into_iter().count() as u32);
        }
        let mut written = 0;
        for item in items.into_iter().take(room) {
            put(Self(self.0.wrapping_add(written)), item)?;
            written += 1;
        }
        count.write(written as u32)
    }

    /// [`Self::enumerate_with`], for items that are written as they are.
    ///
    /// # Safety
    ///
    /// `count` must be the argument that gives this array's length.
    pub unsafe fn enumerate(self, count: Mut<u32>, items: impl IntoIterator<Item = T>) -> Result {
        // SAFETY: the caller's promise is the same.
        unsafe { self.enumerate_with(count, items, Self::write) }
    }

    /// Answers a size-then-fill call.
    ///
    /// # Safety
    ///
    /// `size` must be the argument that gives this array's length.
    pub unsafe fn copy_out(self, size: Mut<usize>, items: &[T]) -> Result {
        let room = if self.0.is_null() {
            0
        } else {
            size.as_const().read()?
        };
        if room > 0 {
            require!(
                room >= items.len(),
                ZE_RESULT_ERROR_INVALID_SIZE,
                "the answer has {} bytes, and the buffer only {room}",
                items.len()
            );
            check(self.0)?;
            // SAFETY: the array has room for the items, which are the driver's own.
            unsafe { self.0.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        }
        size.write(items.len())
    }
}

impl Mut<c_char> {
    /// Answers a size-then-fill call with a null-terminated string, cut short if it must be.
    ///
    /// # Safety
    ///
    /// `size` must be the argument that gives this array's length.
    pub unsafe fn copy_string_out(self, size: Mut<usize>, text: &str) -> Result {
        let room = self.optional().map(|_| size.as_const().read());
        let length = room.transpose()?.and_then(|room| room.checked_sub(1));
        let bytes = text.bytes().take(length.unwrap_or(usize::MAX)).chain([0]);
        let string: Vec<_> = bytes.map(|byte| byte as c_char).collect();
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy_out(size, &string) }
    }
}

/// A string for a `char[N]` field.
pub(super) fn c_array<const N: usize>(text: impl AsRef<[u8]>) -> [c_char; N] {
    let mut array = [0; N];
    for (slot, &byte) in array[..N - 1].iter_mut().zip(text.as_ref()) {
        *slot = byte as c_char;
    }
    array
}
