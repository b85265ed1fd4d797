//! Copies of any size.

use crate::Result;
use crate::native::driver::{CommandList, Region};
use crate::seam::Pitch;

/// The most bytes that one command spans. Drivers copy and fill with kernels of their own, some of
/// which count in 32 bits.
pub(super) const MAX_COMMAND: u64 = 1 << 30;

/// Copies `to.len()` bytes.
pub(super) fn copy(list: &mut CommandList, from: Region, to: Region) -> Result<()> {
    (0..to.len())
        .step_by(MAX_COMMAND as usize)
        .try_for_each(|at| list.copy(from.part(at, MAX_COMMAND), to.part(at, MAX_COMMAND)))
}

/// Copies a box, halved until each part is small enough for one command.
pub(super) fn copy_box(
    list: &mut CommandList,
    from: (Region, Pitch),
    to: (Region, Pitch),
    extent: [u32; 3],
) -> Result<()> {
    let Some(axis) = [2, 1].into_iter().find(|&axis| extent[axis] > 1) else {
        return copy(list, from.0, to.0.part(0, extent[0].into()));
    };
    // A copy engine takes a box's place in its allocation as 32 bits. Beyond that, rows go one by one.
    let is_addressable = |region: Region| region.offset() + MAX_COMMAND <= u32::MAX.into();
    if reach(extent, from.1).max(reach(extent, to.1)) <= MAX_COMMAND
        && (!list.copies_only() || is_addressable(from.0) && is_addressable(to.0))
    {
        return list.copy_box(from, to, extent);
    }
    let (mut near, mut far) = (extent, extent);
    near[axis] /= 2;
    far[axis] -= near[axis];
    let skip_near = |(region, pitch): (Region, Pitch)| {
        let step = if axis == 2 { pitch.slice } else { pitch.row };
        let offset = u64::from(near[axis]) * u64::from(step);
        (region.part(offset, u64::MAX), pitch)
    };
    copy_box(list, from, to, near)?;
    copy_box(list, skip_near(from), skip_near(to), far)
}

/// The bytes from a box's first to its last.
fn reach(extent: [u32; 3], pitch: Pitch) -> u64 {
    let [width, rows, slices] = extent.map(u64::from);
    width
        + rows.saturating_sub(1) * u64::from(pitch.row)
        + slices.saturating_sub(1) * u64::from(pitch.slice)
}
