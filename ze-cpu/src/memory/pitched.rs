//! The layout of the source or the destination of a region copy.

use ze_sys::{ZE_RESULT_ERROR_INVALID_SIZE, ze_copy_region_t};

use crate::error::{Result, require};

/// Rows of bytes at increasing addresses. The rows don't overlap each other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PitchedLayout {
    /// Where the first row starts. The offsets of rows count from there.
    pub address: usize,
    /// The bytes from the start of the first row to the end of the last.
    pub extent: usize,
    /// The width in bytes, the height in rows and the depth in slices.
    pub shape: [usize; 3],
    pitch: usize,
    slice_pitch: usize,
}

impl PitchedLayout {
    pub fn new(
        base: usize,
        region: ze_copy_region_t,
        pitch: u32,
        slice_pitch: u32,
    ) -> Result<Self> {
        // A depth of 0 means two dimensions, and then the slice pitch is ignored.
        let slice_pitch = if region.depth == 0 { 0 } else { slice_pitch };
        let shape = [region.width, region.height, region.depth.max(1)];
        let [width, height, depth] = shape;
        require!(
            width > 0 && height > 0,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "a region of {width} by {height} is empty"
        );

        let offset = |x: u32, y: u32, z: u32| {
            let [x, y, z, pitch, slice_pitch] = [x, y, z, pitch, slice_pitch].map(u128::from);
            x + y * pitch + z * slice_pitch
        };
        require!(
            height == 1 || pitch >= width,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "rows of {width} bytes overlap at a pitch of {pitch}"
        );
        let slice = offset(width, height - 1, 0);
        require!(
            depth == 1 || u128::from(slice_pitch) >= slice,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "slices of {slice} bytes overlap at a slice pitch of {slice_pitch}"
        );
        let address = base as u128 + offset(region.originX, region.originY, region.originZ);
        let extent = offset(width, height - 1, depth - 1);
        require!(
            usize::try_from(address + extent).is_ok(),
            ZE_RESULT_ERROR_INVALID_SIZE,
            "the region does not fit in the address space"
        );
        Ok(Self {
            address: address as usize,
            extent: extent as usize,
            shape: shape.map(|length| length as usize),
            pitch: pitch as usize,
            slice_pitch: slice_pitch as usize,
        })
    }

    pub fn width(&self) -> usize {
        self.shape[0]
    }

    pub fn rows(&self) -> impl Iterator<Item = usize> {
        let [_, height, depth] = self.shape;
        (0..depth)
            .flat_map(move |z| (0..height).map(move |y| z * self.slice_pitch + y * self.pitch))
    }

    /// Whether the two regions have a byte in common. Their rows can interleave without
    /// overlapping.
    pub fn overlaps(&self, other: &Self) -> bool {
        let mut theirs = other.rows().map(|row| other.address + row).peekable();
        self.rows().map(|row| self.address + row).any(|ours| {
            while theirs.next_if(|&row| row + other.width() <= ours).is_some() {}
            theirs.peek().is_some_and(|&row| row < ours + self.width())
        })
    }
}
