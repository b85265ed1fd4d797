//! Copies of any size.

use crate::backend::ffi::{CommandList, MemoryRange};
use crate::protocol::Pitch;
use crate::types::Result;

/// The most bytes that one command spans. Drivers copy and fill with kernels of their own, some of
/// which count in 32 bits.
pub(super) const MAX_COMMAND: u64 = 1 << 30;

/// Copies `to.len()` bytes.
pub(super) fn copy(list: &mut CommandList, from: MemoryRange, to: MemoryRange) -> Result<()> {
    (0..to.len())
        .step_by(MAX_COMMAND as usize)
        .try_for_each(|at| list.copy(from.part(at, MAX_COMMAND), to.part(at, MAX_COMMAND)))
}

/// Copies a box, halved until each part is small enough for one command.
pub(super) fn copy_box(
    list: &mut CommandList,
    from: (MemoryRange, Pitch),
    to: (MemoryRange, Pitch),
    extent: [u32; 3],
) -> Result<()> {
    let Some(axis) = [2, 1].into_iter().find(|&axis| extent[axis] > 1) else {
        return copy(list, from.0, to.0.part(0, extent[0].into()));
    };
    // A copy engine takes a box's place in its allocation as 32 bits. Beyond that, rows go one by one.
    let is_addressable = |region: MemoryRange| region.offset() + MAX_COMMAND <= u32::MAX.into();
    if from.1.span_len(extent).max(to.1.span_len(extent)) <= MAX_COMMAND
        && (!list.copies_only() || is_addressable(from.0) && is_addressable(to.0))
    {
        return list.copy_box(from, to, extent);
    }
    let (mut near, mut far) = (extent, extent);
    near[axis] /= 2;
    far[axis] -= near[axis];
    let skip_near = |(region, pitch): (MemoryRange, Pitch)| {
        let step = if axis == 2 { pitch.slice } else { pitch.row };
        let offset = u64::from(near[axis]) * u64::from(step);
        (region.part(offset, u64::MAX), pitch)
    };
    copy_box(list, from, to, near)?;
    copy_box(list, skip_near(from), skip_near(to), far)
}
