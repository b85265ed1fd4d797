//! The parameter types of the launchers that `ze_macros::include_kernels!` generates.
//!
//! A launcher's parameters name the types that the kernel declares, as in `impl Pointer<f32>` or
//! `impl Fits<Int<32>>`, and the traits here say which Rust types are accepted for them. They only
//! move errors to compile time: at run time, a typed launch is checked and tracked like any other.

// Launchers from every release of `ze-macros` call the `#[doc(hidden)]` items here, so those items
// must stay compatible, like the public ones.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
#[cfg(feature = "half")]
#[doc(hidden)]
pub use half::f16;

use crate::api::memory::{Device, Memory};
use crate::api::{
    Arg, Buffer, Enqueue, Event, Grid, GrowableBuffer, Kernel, Overwrite, PointerTable, Recorder,
    Stream,
};
use crate::types::Result;

mod sealed {
    pub trait Sealed<Declared = ()> {}
}

use sealed::Sealed;

/// What a kernel can be launched on: `&Stream`, `&mut Recorder`, [`Timed`], [`Indirect`], or
/// `&mut on` in a function that takes any [`Enqueue`].
#[diagnostic::on_unimplemented(
    message = "a kernel can't be launched on `{Self}`",
    note = "pass `&stream`, `&mut recorder` or `Timed(&stream)`, or `&mut on` for an `Enqueue`"
)]
pub trait Target: Sealed<Kernel> {
    /// What the launch returns.
    type Output;

    #[doc(hidden)]
    fn launch(self, kernel: &Kernel, grid: Grid, arguments: &[Arg<'_>]) -> Result<Self::Output>;
}

/// Wraps a stream so that a launch on it is [timed](Stream::launch_timed), and returns an event.
#[derive(Clone, Copy, Debug)]
pub struct Timed<'a>(pub &'a Stream);

impl Sealed<Kernel> for &Stream {}

impl Target for &Stream {
    type Output = ();

    #[inline]
    fn launch(self, kernel: &Kernel, grid: Grid, arguments: &[Arg<'_>]) -> Result<()> {
        Stream::launch(self, kernel, grid, arguments)
    }
}

impl Sealed<Kernel> for &mut Recorder {}

impl Target for &mut Recorder {
    type Output = ();

    #[inline]
    fn launch(self, kernel: &Kernel, grid: Grid, arguments: &[Arg<'_>]) -> Result<()> {
        Recorder::launch(self, kernel, grid, arguments)
    }
}

impl Sealed<Kernel> for Timed<'_> {}

impl Target for Timed<'_> {
    type Output = Event;

    #[inline]
    fn launch(self, kernel: &Kernel, grid: Grid, arguments: &[Arg<'_>]) -> Result<Event> {
        self.0.launch_timed(kernel, grid, arguments)
    }
}

impl<E: Enqueue> Sealed<Kernel> for &mut E {}

impl<E: Enqueue> Target for &mut E {
    type Output = E::Launched;

    #[inline]
    fn launch(self, kernel: &Kernel, grid: Grid, arguments: &[Arg<'_>]) -> Result<E::Launched> {
        E::launch(self, kernel, grid, arguments)
    }
}

/// Wraps any [`Enqueue`] so that a launch on it is [indirect](Stream::launch_indirect), and takes
/// its group counts from the buffer. The launcher's `grid` is then the size of one group, as in
/// `kernels.scale(Indirect(&stream, &counts), 64, &data)`.
#[derive(Debug)]
pub struct Indirect<'a, E, M = Device>(pub E, pub &'a Buffer<u32, M>);

impl<E, M> Sealed<Kernel> for Indirect<'_, E, M> {}

impl<E: Enqueue, M: Memory> Target for Indirect<'_, E, M> {
    type Output = E::Launched;

    fn launch(mut self, kernel: &Kernel, grid: Grid, arguments: &[Arg<'_>]) -> Result<E::Launched> {
        self.0.launch_indirect(kernel, self.1, grid, arguments)
    }
}

/// A kernel's integer type of this width, where the module doesn't record whether it is signed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Int<const BITS: u32> {}

/// A kernel's struct, union or array of this size.
#[derive(Debug)]
#[non_exhaustive]
pub enum Struct<const BYTES: usize> {}

/// What a kernel's `void*` points at.
#[derive(Debug)]
#[non_exhaustive]
pub enum Void {}

/// A Rust type that can stand for the type that a kernel declares.
///
/// | declared | fits |
/// |---|---|
/// | a number | that number, and `bf16` for `u16` |
/// | [`Int`] | an integer of that width and either sign, and `bf16` for 16 bits |
/// | `[T; N]`, a vector | an array of `N` that fit `T` |
/// | [`Struct`] | any `Pod` of that size, which `cargo build` checks and `cargo check` doesn't |
/// | [`Void`] | any `Pod` |
#[diagnostic::on_unimplemented(
    message = "the kernel declares `{Declared}` here, and `{Self}` doesn't fit that",
    note = "convert a number, or give a buffer another element type with `Buffer::cast`"
)]
pub trait Fits<Declared>: Pod + Sealed<Declared> {
    /// Fails to compile if the type has the wrong size, which a trait bound can't express.
    #[doc(hidden)]
    const SIZE_FITS: () = ();

    #[doc(hidden)]
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        let () = Self::SIZE_FITS;
        Arg::structure(self)
    }
}

macro_rules! numbers {
    ($($number:ty: $($declared:ty),*;)*) => {$($(
        impl Sealed<$declared> for $number {}

        impl Fits<$declared> for $number {
            #[inline]
            fn to_arg(&self) -> Arg<'_> {
                Arg::from(*self)
            }
        }
    )*)*};
}

numbers! {
    i8: i8, Int<8>;
    u8: u8, Int<8>;
    i16: i16, Int<16>;
    u16: u16, Int<16>;
    i32: i32, Int<32>;
    u32: u32, Int<32>;
    i64: i64, Int<64>;
    u64: u64, Int<64>;
    isize: Int<{ isize::BITS }>;
    usize: Int<{ usize::BITS }>;
    f32: f32;
    f64: f64;
}

#[cfg(feature = "half")]
numbers! {
    half::bf16: u16, Int<16>;
    f16: f16;
}

impl<T: Fits<Declared>, Declared, const N: usize> Sealed<[Declared; N]> for [T; N] {}

impl<T: Fits<Declared>, Declared, const N: usize> Fits<[Declared; N]> for [T; N]
where
    Self: Pod + Into<Arg<'static>>,
{
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        (*self).into()
    }
}

impl<T: Pod, const BYTES: usize> Sealed<Struct<BYTES>> for T {}

impl<T: Pod, const BYTES: usize> Fits<Struct<BYTES>> for T {
    const SIZE_FITS: () = assert!(
        size_of::<T>() == BYTES,
        "this type's size differs from that of the kernel's struct"
    );
}

impl<T: Pod> Sealed<Void> for T {}

impl<T: Pod> Fits<Void> for T {}

/// An argument for a kernel's `global` or `constant` pointer: `&Buffer`, `Option<&Buffer>` or
/// [`Overwrite`] of elements that [fit](Fits), or [`Null`]. A pointer to pointers, to 64-bit
/// integers or to `void` also accepts a `&PointerTable`.
#[diagnostic::on_unimplemented(
    message = "the kernel declares a pointer to `{Declared}` here, and `{Self}` is not one",
    note = "pass a buffer by reference, or `Null`"
)]
pub trait Pointer<Declared>: Sealed<*const Declared> {
    #[doc(hidden)]
    fn to_arg(&self) -> Arg<'_>;
}

/// A null pointer.
#[derive(Clone, Copy, Debug)]
pub struct Null;

impl<Declared> Sealed<*const Declared> for Null {}

impl<Declared> Pointer<Declared> for Null {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::null()
    }
}

impl<T, M, Declared> Sealed<*const Declared> for &Buffer<T, M> {}

impl<T: Fits<Declared>, M, Declared> Pointer<Declared> for &Buffer<T, M> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        let () = T::SIZE_FITS;
        Arg::from(*self)
    }
}

impl<T, Declared> Sealed<*const Declared> for &GrowableBuffer<T> {}

impl<T: Fits<Declared>, Declared> Pointer<Declared> for &GrowableBuffer<T> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        let () = T::SIZE_FITS;
        Arg::from(*self)
    }
}

impl<T, M, Declared> Sealed<*const Declared> for Overwrite<'_, T, M> {}

impl<T: Fits<Declared>, M, Declared> Pointer<Declared> for Overwrite<'_, T, M> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        let () = T::SIZE_FITS;
        Arg::from(*self)
    }
}

impl<P, Declared> Sealed<*const Declared> for Option<P> {}

impl<P: Pointer<Declared>, Declared> Pointer<Declared> for Option<P> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        self.as_ref().map_or(Arg::null(), P::to_arg)
    }
}

impl<Declared> Sealed<*const Declared> for &PointerTable {}

impl<Declared> Pointer<Declared> for &PointerTable
where
    u64: Fits<Declared>,
{
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::from(*self)
    }
}

/// An argument for a kernel's `local` pointer: local memory for a number of elements in each group.
#[derive(Clone, Copy)]
pub struct Local<T> {
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Local<T> {
    /// Requests local memory for `len` elements in each group.
    pub const fn new(len: usize) -> Self {
        Self {
            len,
            element: PhantomData,
        }
    }

    #[doc(hidden)]
    #[inline]
    pub fn to_arg<Declared>(&self) -> Arg<'static>
    where
        T: Fits<Declared>,
    {
        let () = T::SIZE_FITS;
        Arg::local::<T>(self.len)
    }
}

impl<T> fmt::Debug for Local<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Local").field(&self.len).finish()
    }
}
