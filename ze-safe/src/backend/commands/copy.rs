//! Splits copies of any size into commands that are small enough for the driver.

use crate::backend::ffi::{CommandList, MemoryRange};
use crate::protocol::Pitch;
use crate::types::Result;

/// The most bytes that one command covers. Drivers copy and fill with built-in kernels, some of
/// which use 32-bit offsets.
pub(super) const MAX_COMMAND: u64 = 1 << 30;

/// The most bytes in a row, and the most rows, that a copy engine is given in one command.
const MAX_BLIT_SIDE: u32 = 1 << 14;
/// A copy engine's commands have 18 bits for a row pitch.
const MAX_BLIT_PITCH: u32 = (1 << 18) - 1;

/// Copies `to.len()` bytes.
pub(super) fn copy(list: &mut CommandList, from: MemoryRange, to: MemoryRange) -> Result<()> {
    (0..to.len())
        .step_by(MAX_COMMAND as usize)
        .try_for_each(|at| list.copy(from.part(at, MAX_COMMAND), to.part(at, MAX_COMMAND), None))
}

/// Copies a 2D or 3D box of bytes. The box is halved until each part is small enough for one
/// command.
pub(super) fn copy_box(
    list: &mut CommandList,
    from: (MemoryRange, Pitch),
    to: (MemoryRange, Pitch),
    extent: [u32; 3],
) -> Result<()> {
    let Some(axis) = [2, 1].into_iter().find(|&axis| extent[axis] > 1) else {
        return copy(list, from.0, to.0.part(0, extent[0].into()));
    };
    if from.1.span_len(extent).max(to.1.span_len(extent)) <= MAX_COMMAND
        && (!list.copies_only() || is_one_blit(from, extent) && is_one_blit(to, extent))
    {
        return list.copy_box(from, to, extent);
    }
    let (mut first, mut second) = (extent, extent);
    first[axis] /= 2;
    second[axis] -= first[axis];
    let skip_first = |(range, pitch): (MemoryRange, Pitch)| {
        let step = if axis == 2 { pitch.slice } else { pitch.row };
        let offset = u64::from(first[axis]) * u64::from(step);
        (range.part(offset, u64::MAX), pitch)
    };
    copy_box(list, from, to, first)?;
    copy_box(list, skip_first(from), skip_first(to), second)
}

/// Whether one side of a box fits a single *blit*, which is the hardware's command for a 2D copy.
///
/// Intel's driver would split a larger box by itself, but it then miscomputes the addresses of wide
/// rows, truncates the pitch before release 26.18, and aborts if the blits overflow its command
/// buffer. It also takes a box's offset in its allocation as a 32-bit number.
fn is_one_blit((range, pitch): (MemoryRange, Pitch), [width, rows, slices]: [u32; 3]) -> bool {
    width.max(rows) <= MAX_BLIT_SIDE
        && slices == 1
        && pitch.row <= MAX_BLIT_PITCH
        && range.offset() + MAX_COMMAND <= u32::MAX.into()
}
