//! Declares that a launch overwrites a buffer.

use std::fmt;

use super::Arg;
use super::arg::Value;
use crate::api::Buffer;
use crate::api::buffer::AsView;
use crate::api::memory::Device;

/// A buffer argument that the kernel overwrites: it writes every element, and uses no old value.
///
/// The launch is then accepted even if the buffer's contents are
/// [lost](crate::Error::ContentsLost), and makes them valid again. A new buffer isn't zeroed first.
/// An element that the kernel doesn't write has an unspecified value, as in an
/// [unzeroed buffer](crate::Context::unzeroed_device_buffer).
///
/// It has no effect on an [indirect launch](crate::Stream::launch_indirect), which may run nothing.
/// For a [growable buffer](crate::GrowableBuffer), it covers the elements that the buffer has now, even
/// in a list that is replayed after the buffer has grown.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/api/launch.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// # // SAFETY: every launch in this example stays within its buffers.
/// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
/// # let sum = context.module(&spirv)?.kernel("sum")?;
/// use ze_safe::Overwrite;
///
/// let (a, b) = (stream.upload(&[1u32, 2])?, stream.upload(&[10u32, 20])?);
/// let out = context.device_buffer::<u32>(2)?;
/// stream.launch(&sum, 2, (&a, &b, Overwrite(&out)))?; // out = a + b
/// assert_eq!(stream.download(&out)?, [11, 22]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
pub struct Overwrite<'a, T, M = Device>(pub &'a Buffer<T, M>);

impl<'a, T, M> From<Overwrite<'a, T, M>> for Arg<'a> {
    #[inline]
    fn from(Overwrite(buffer): Overwrite<'a, T, M>) -> Self {
        Self(Value::Overwritten(buffer.view()))
    }
}

impl<T, M> Clone for Overwrite<'_, T, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, M> Copy for Overwrite<'_, T, M> {}

impl<T, M> fmt::Debug for Overwrite<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Overwrite").field(self.0).finish()
    }
}
