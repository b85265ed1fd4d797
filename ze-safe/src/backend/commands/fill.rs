//! Fills memory with a pattern of any length, at any address, on any engine.
//!
//! The driver's fill command accepts only short, aligned patterns whose length is a power of two.
//! Any other fill uploads a *seed*, which is a few repetitions of the pattern, to the start of the
//! range. It then doubles the filled part with copies until the range is full.

use super::CommandAppender;
use super::copy::{MAX_COMMAND, copy};
use crate::backend::ffi::MemoryRange;
use crate::types::Result;

/// The approximate length of a seed. A longer seed uses more staging memory, but needs fewer
/// copies.
const SEED_LEN: usize = 16 << 10;

/// The longest pattern that is passed to a driver's fill command. Intel's driver makes an allocation
/// for each longer one, and crashes when it holds tens of thousands.
const MAX_PATTERN_LEN: usize = 64;

pub(super) fn fill(
    target: &mut impl CommandAppender,
    to: MemoryRange,
    pattern: &[u8],
) -> Result<()> {
    let pattern = shortest_form(pattern);
    let repeat_into = |bytes: &mut [u8]| {
        for chunk in bytes.chunks_mut(pattern.len()) {
            chunk.copy_from_slice(&pattern[..chunk.len()]);
        }
    };
    if let Some(width) = driver_pattern_len(
        pattern.len(),
        to.address(),
        to.len(),
        target.max_fill_pattern(),
    ) {
        // The buffer is aligned because drivers read a pattern as whole words.
        let mut words = [0u128; MAX_PATTERN_LEN / 16];
        let pattern = &mut bytemuck::cast_slice_mut(&mut words)[..width];
        repeat_into(pattern);
        let list = target.list_for_next_command()?;
        return (0..to.len())
            .step_by(MAX_COMMAND as usize)
            .try_for_each(|at| list.fill(to.part(at, MAX_COMMAND), pattern));
    }

    let seed = to.part(0, SEED_LEN.next_multiple_of(pattern.len()) as u64);
    target.upload(seed, |bytes| {
        repeat_into(bytes);
        Ok(())
    })?;
    let mut filled = seed.len();
    while filled < to.len() {
        copy(
            target.list_for_next_command()?,
            to.part(0, filled),
            to.part(filled, filled),
        )?;
        filled *= 2;
    }
    Ok(())
}

/// Shortens a pattern without changing what it fills memory with: to one byte if all its bytes are
/// equal, and otherwise by halving it for as long as both halves are equal.
fn shortest_form(mut pattern: &[u8]) -> &[u8] {
    match pattern {
        [] => return &[0],
        [first, rest @ ..] if rest.iter().all(|byte| byte == first) => return &pattern[..1],
        _ => {}
    }
    while let (front, back) = pattern.split_at(pattern.len() / 2)
        && front == back
    {
        pattern = front;
    }
    pattern
}

/// Returns the pattern length to pass to the driver's fill command, or `None` if that command can't
/// do this fill.
fn driver_pattern_len(pattern: usize, address: u64, len: u64, limit: u64) -> Option<usize> {
    // Intel's driver has filled wrongly with two-byte patterns at some offsets.
    let width = if pattern == 2 { 4 } else { pattern };
    let fits = width.is_power_of_two() && width <= MAX_PATTERN_LEN && width as u64 <= limit;
    (fits && (address | len).is_multiple_of(width as u64)).then_some(width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_shrinks_to_what_it_repeats() {
        assert_eq!(shortest_form(&[7; 12]), [7]);
        assert_eq!(shortest_form(&[1, 2, 1, 2, 1, 2, 1, 2]), [1, 2]);
        assert_eq!(shortest_form(&[1, 2, 3, 1, 2, 3]), [1, 2, 3]);
        assert_eq!(shortest_form(&[1, 2, 1]), [1, 2, 1]);
    }

    #[test]
    fn the_driver_fills_only_with_aligned_powers_of_two_other_than_two() {
        assert_eq!(driver_pattern_len(1, 3, 5, 1), Some(1));
        assert_eq!(driver_pattern_len(2, 8, 8, 128), Some(4));
        assert_eq!(driver_pattern_len(2, 2, 8, 128), None);
        assert_eq!(driver_pattern_len(4, 8, 6, 128), None);
        assert_eq!(driver_pattern_len(4, 8, 8, 1), None);
        assert_eq!(driver_pattern_len(12, 48, 48, 128), None);
    }
}
