//! The operations that streams and recorders have in common, for code that is generic over them.

use bytemuck::Pod;

use crate::api::memory::Memory;
use crate::api::typed::Timed;
use crate::api::{Arguments, Buffer, Context, Event, Grid, Kernel, Recorder, Region, Stream};
use crate::types::Result;

/// Where work can be sent: `&Stream` runs it, `&mut Recorder` records it, and [`Timed`] runs it and
/// times each launch.
///
/// With this trait, one function can describe a model's forward pass for all three. As with
/// [`std::io::Write`], take it by value, and pass `&mut on` to other such functions and to the
/// [typed launchers](crate::typed).
///
/// With a recorder, the function runs once, however often the list is replayed. All the replays
/// therefore share any buffer that it allocates, and only the first finds that zeroed. Use
/// [`fill`](Self::fill) to give such a buffer its initial contents.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// # // SAFETY: every launch in this example stays within its buffers.
/// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
/// # let saxpy = context.module(&spirv)?.kernel("saxpy")?;
/// use ze_safe::{Buffer, Enqueue, Kernel, Result, typed::Timed};
///
/// fn forward<E: Enqueue>(mut on: E, saxpy: &Kernel, y: &Buffer<f32>) -> Result<E::Launched> {
///     let x = on.context().device_buffer(4)?;
///     on.fill(&x, 1.0f32)?;
///     on.launch(saxpy, 4, (2.0f32, &x, y, 4u32)) // y += 2 * x
/// }
///
/// let y = context.device_buffer(4)?;
/// forward(&stream, &saxpy, &y)?;
/// println!("{:?}", forward(Timed(&stream), &saxpy, &y)?.elapsed()?);
///
/// let mut recorder = context.recorder();
/// forward(&mut recorder, &saxpy, &y)?;
/// context.queue()?.submit(&recorder.finish()?)?;
/// assert_eq!(stream.download(&y)?, [6.0; 4]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "work can't be sent to `{Self}`",
    note = "pass `&stream`, `&mut recorder` or `Timed(&stream)`"
)]
#[expect(private_bounds, reason = "seals the trait, and hides its methods")]
pub trait Enqueue: AsDestination {
    /// What a launch returns: an [`Event`] for [`Timed`], and otherwise `()`.
    type Launched;

    /// Returns the context of the stream or recorder.
    fn context(&self) -> &Context;

    /// See [`Stream::launch`].
    fn launch<'a>(
        &mut self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<Self::Launched>;

    /// See [`Stream::launch_indirect`].
    fn launch_indirect<'a>(
        &mut self,
        kernel: &Kernel,
        counts: &Buffer<u32, impl Memory>,
        group: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<Self::Launched>;

    /// See [`Stream::write`], and [`Recorder::write`] for a recorder's limit.
    fn write<T: Pod>(&mut self, buffer: &Buffer<T, impl Memory>, data: &[T]) -> Result<()> {
        match self.destination() {
            Destination::Stream(stream) => stream.write(buffer, data),
            Destination::Recorder(recorder) => recorder.write(buffer, data),
        }
    }

    /// See [`Stream::copy`].
    fn copy<T: Pod>(
        &mut self,
        from: &Buffer<T, impl Memory>,
        to: &Buffer<T, impl Memory>,
    ) -> Result<()> {
        match self.destination() {
            Destination::Stream(stream) => stream.copy(from, to),
            Destination::Recorder(recorder) => recorder.copy(from, to),
        }
    }

    /// See [`Stream::copy_region`].
    fn copy_region<T: Pod, const N: usize>(
        &mut self,
        from: Region<'_, T, N>,
        to: Region<'_, T, N>,
        extent: [usize; N],
    ) -> Result<()> {
        match self.destination() {
            Destination::Stream(stream) => stream.copy_region(from, to, extent),
            Destination::Recorder(recorder) => recorder.copy_region(from, to, extent),
        }
    }

    /// See [`Stream::fill`].
    fn fill<T: Pod>(&mut self, buffer: &Buffer<T, impl Memory>, value: T) -> Result<()> {
        match self.destination() {
            Destination::Stream(stream) => stream.fill(buffer, value),
            Destination::Recorder(recorder) => recorder.fill(buffer, value),
        }
    }
}

/// The stream or recorder behind an [`Enqueue`].
enum Destination<'a> {
    Stream(&'a Stream),
    Recorder(&'a mut Recorder),
}

/// It is private, which seals [`Enqueue`].
trait AsDestination {
    fn destination(&mut self) -> Destination<'_>;
}

/// Implements both traits. `$owner` is the type whose methods do the work, and `$receiver` is the
/// value to call them on.
macro_rules! enqueue {
    (
        impl[$($generics:tt)*] $type:ty => $launched:ty,
        |$self:ident| $receiver:expr, $destination:expr,
        $owner:ident::{$launch:ident, $launch_indirect:ident}
    ) => {
        impl<$($generics)*> AsDestination for $type {
            #[inline]
            fn destination(&mut $self) -> Destination<'_> {
                $destination($receiver)
            }
        }

        impl<$($generics)*> Enqueue for $type {
            type Launched = $launched;

            #[inline]
            fn context(&$self) -> &Context {
                $owner::context($receiver)
            }

            #[inline]
            fn launch<'a>(
                &mut $self,
                kernel: &Kernel,
                grid: impl Into<Grid>,
                arguments: impl Arguments<'a>,
            ) -> Result<$launched> {
                $owner::$launch($receiver, kernel, grid, arguments)
            }

            #[inline]
            fn launch_indirect<'a>(
                &mut $self,
                kernel: &Kernel,
                counts: &Buffer<u32, impl Memory>,
                group: impl Into<Grid>,
                arguments: impl Arguments<'a>,
            ) -> Result<$launched> {
                $owner::$launch_indirect($receiver, kernel, counts, group, arguments)
            }
        }
    };
}

enqueue! {
    impl[] &Stream => (),
    |self| self, Destination::Stream,
    Stream::{launch, launch_indirect}
}

enqueue! {
    impl[] Timed<'_> => Event,
    |self| self.0, Destination::Stream,
    Stream::{launch_timed, launch_indirect_timed}
}

enqueue! {
    impl[] &mut Recorder => (),
    |self| self, Destination::Recorder,
    Recorder::{launch, launch_indirect}
}

enqueue! {
    impl[E: Enqueue] &mut E => E::Launched,
    |self| self, E::destination,
    E::{launch, launch_indirect}
}
