//! Regions: buffers viewed as arrays of two or three dimensions.

use std::fmt;
use std::marker::PhantomData;

use super::{Buffer, View};
use crate::api::Context;
use crate::protocol::Pitch;
use crate::types::{Error, Result, Span};

/// A position in a buffer that is viewed as an array of `N` dimensions. It is the source or the
/// destination of [`Stream::copy_region`](crate::Stream::copy_region), and comes from
/// [`Buffer::region`].
#[doc(alias = "ze_copy_region_t")]
#[must_use]
pub struct Region<'a, T, const N: usize> {
    view: &'a View,
    len: usize,
    shape: [usize; N],
    origin: [usize; N],
    marker: PhantomData<fn() -> T>,
}

/// A box within a buffer, in the form that the protocol uses.
pub(crate) struct RegionLayout {
    /// The bytes from the start of the box's first element to the end of its last.
    pub(crate) span: Span,
    pub(crate) pitch: Pitch,
    /// The bytes in a row, the number of rows, and the number of slices.
    pub(crate) extent: [u32; 3],
}

impl<T, M> Buffer<T, M> {
    /// Views the buffer as a row-major array of shape `[width, height]` or
    /// `[width, height, depth]`. The region starts at the first element, unless you move it with
    /// [`Region::at`].
    pub fn region<const N: usize>(&self, shape: [usize; N]) -> Region<'_, T, N> {
        const { assert!(N == 2 || N == 3, "a region has two or three dimensions") };
        Region {
            view: &self.view,
            len: self.len,
            shape,
            origin: [0; N],
            marker: PhantomData,
        }
    }
}

impl<T, const N: usize> Region<'_, T, N> {
    /// Moves the region's origin to the element at `[x, y]` or `[x, y, z]`.
    pub fn at(self, origin: [usize; N]) -> Self {
        Self { origin, ..self }
    }

    /// Checks the box of `extent` elements at the origin, and returns its layout, or `None` if it
    /// is empty.
    pub(crate) fn layout(
        &self,
        context: &Context,
        extent: [usize; N],
    ) -> Result<Option<RegionLayout>> {
        let Self {
            shape, origin, len, ..
        } = *self;
        let whole = self.view.span_in(context)?;
        if shape
            .iter()
            .try_fold(1usize, |product, &n| product.checked_mul(n))
            .is_none_or(|product| product > len)
        {
            let problem =
                format!("an array of shape {shape:?} doesn't fit in a buffer of {len} elements");
            return Err(Error::invalid(
                problem,
                "a shape counts elements, width first",
            ));
        }
        if (0..N).any(|axis| {
            origin[axis]
                .checked_add(extent[axis])
                .is_none_or(|end| end > shape[axis])
        }) {
            let problem = format!(
                "a box of {extent:?} at {origin:?} is not within an array of shape {shape:?}"
            );
            return Err(Error::invalid(
                problem,
                "the extent, the origin and the shape all count elements, width first",
            ));
        }
        let Some(whole) = whole.filter(|_| !extent.contains(&0)) else {
            return Ok(None);
        };

        // The products below can't overflow, because none exceeds the buffer's size.
        let axes = |values: [usize; N], missing| {
            [0, 1, 2].map(|axis| values.get(axis).map_or(missing, |&n| n as u64))
        };
        let ([width, height, _], [x, y, z], [columns, rows, slices]) =
            (axes(shape, 1), axes(origin, 0), axes(extent, 1));
        let size = size_of::<T>() as u64;
        let (row, slice) = (width * size, width * size * height);
        let offset = whole.offset + z * slice + y * row + x * size;
        let len = (slices - 1) * slice + (rows - 1) * row + columns * size;
        let to_u32 = |n: u64| {
            u32::try_from(n).map_err(|_| {
                Error::invalid(
                    format!("a region copy can't have a pitch or an extent of {n}"),
                    "the driver limits both to 32 bits, so copy smaller slices of the buffer",
                )
            })
        };
        // With one slice, the slice pitch is never used. Pass the smallest valid one, since the
        // real one may not fit in 32 bits.
        let pitch = Pitch {
            row: to_u32(row)?,
            slice: to_u32(if slices == 1 { row * rows } else { slice })?,
        };
        let extent = [to_u32(columns * size)?, to_u32(rows)?, to_u32(slices)?];
        Ok(Some(RegionLayout {
            span: Span {
                offset,
                len,
                ..whole
            },
            pitch,
            extent,
        }))
    }

    pub(crate) fn view(&self) -> &View {
        self.view
    }
}

impl<T, const N: usize> Clone for Region<'_, T, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const N: usize> Copy for Region<'_, T, N> {}

impl<T, const N: usize> fmt::Debug for Region<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region")
            .field("shape", &self.shape)
            .field("origin", &self.origin)
            .finish_non_exhaustive()
    }
}
