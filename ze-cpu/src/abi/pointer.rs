//! Wrappers for the pointers that the application passes.
//!
//! A [`Const`] or a [`Mut`] always comes from an argument of a C call. The application guarantees
//! that such a pointer is null or points to what the headers describe, so reading or writing one
//! value through it is safe. The length of an array is in another argument, so the methods for
//! arrays are `unsafe`.

use std::any::type_name;
use std::ffi::{CStr, c_char};
use std::slice;

use ze_sys::*;

use crate::error::{Result, require};

/// A type that a function in `calls` can have as a parameter.
pub(super) trait Parameter {
    /// The parameter's type in the C headers.
    type Raw;

    /// # Safety
    ///
    /// A pointer must be null, misaligned, or valid for its use until the call returns.
    unsafe fn from_raw(raw: Self::Raw) -> Self;

    /// Returns the argument's value if it can be a handle, and otherwise 0.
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

plain_parameters!(
    u32,
    u64,
    usize,
    ze_group_count_t,
    ze_group_size_t,
    ze_memory_access_attribute_t,
    ze_memory_advice_t,
    *const std::ffi::c_void
);

/// A handle, or an address that the call does not dereference.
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

    /// Returns the raw pointer, after checking that it is neither null nor misaligned.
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
    /// The headers must describe this argument as a null-terminated string, and the slice must not
    /// outlive the call.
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

    /// Writes an optional output, unless the pointer is null.
    pub fn write_optional(self, value: T) -> Result {
        self.optional().map_or(Ok(()), |it| it.write(value))
    }

    /// Writes the value that `create` returns. The pointer is checked first, so that a bad pointer
    /// doesn't leak a newly created object.
    pub fn write_with(self, create: impl FnOnce() -> Result<T>) -> Result {
        check(self.0)?;
        let value = create()?;
        // SAFETY: by the type's invariant, a pointer that passes the check is valid.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// Implements a call that the application makes twice: first with a count of 0 to get the
    /// number of items, then with an array. `put` writes each item that fits in the array.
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
        let capacity = count.as_const().read()? as usize;
        if capacity == 0 || self.0.is_null() {
            return count.write(items.into_iter().count() as u32);
        }
        let mut written = 0;
        for item in items.into_iter().take(capacity) {
            put(Self(self.0.wrapping_add(written)), item)?;
            written += 1;
        }
        count.write(written as u32)
    }

    /// Like [`Self::enumerate_with`], but writes each item unchanged.
    ///
    /// # Safety
    ///
    /// `count` must be the argument that gives this array's length.
    pub unsafe fn enumerate(self, count: Mut<u32>, items: impl IntoIterator<Item = T>) -> Result {
        // SAFETY: the caller guarantees what this call requires.
        unsafe { self.enumerate_with(count, items, Self::write) }
    }

    /// Implements a call that the application makes twice: first with no buffer to get the size,
    /// then with a buffer to get the contents.
    ///
    /// # Safety
    ///
    /// `size` must be the argument that gives this array's length.
    pub unsafe fn copy_out(self, size: Mut<usize>, items: &[T]) -> Result {
        let capacity = if self.0.is_null() {
            0
        } else {
            size.as_const().read()?
        };
        if capacity > 0 {
            require!(
                capacity >= items.len(),
                ZE_RESULT_ERROR_INVALID_SIZE,
                "the result needs {} bytes, but the buffer has only {capacity}",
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
    /// Like [`Self::copy_out`], for a null-terminated string. The string is truncated if the buffer
    /// is too small.
    ///
    /// # Safety
    ///
    /// `size` must be the argument that gives this array's length.
    pub unsafe fn copy_string_out(self, size: Mut<usize>, text: &str) -> Result {
        let capacity = self.optional().map(|_| size.as_const().read());
        let length = capacity
            .transpose()?
            .and_then(|capacity| capacity.checked_sub(1));
        let bytes = text.bytes().take(length.unwrap_or(usize::MAX)).chain([0]);
        let string: Vec<_> = bytes.map(|byte| byte as c_char).collect();
        // SAFETY: the caller guarantees what this call requires.
        unsafe { self.copy_out(size, &string) }
    }
}

/// Converts a string for a `char[N]` field, and truncates it if it is too long.
pub(super) fn c_array<const N: usize>(text: impl AsRef<[u8]>) -> [c_char; N] {
    let mut array = [0; N];
    for (element, &byte) in array[..N - 1].iter_mut().zip(text.as_ref()) {
        *element = byte as c_char;
    }
    array
}
