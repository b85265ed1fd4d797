//! Fills with a pattern of any length, at any address, on any engine.
//!
//! A driver's own fill takes only short, aligned patterns whose length is a power of two. Any other
//! fill uploads a seed, which then doubles by copies.

use super::CommandSink;
use super::copy::{MAX_COMMAND, copy};
use crate::backend::ffi::MemoryRange;
use crate::types::Result;

/// About how long a seed is. A longer one takes more staging, and saves copies.
const SEED: usize = 16 << 10;

/// The longest pattern that any driver fills with.
const LONGEST: usize = 128;

pub(super) fn fill(target: &mut impl CommandSink, to: MemoryRange, pattern: &[u8]) -> Result<()> {
    let pattern = shortest_form(pattern);
    let repeat_into = |bytes: &mut [u8]| {
        for chunk in bytes.chunks_mut(pattern.len()) {
            chunk.copy_from_slice(&pattern[..chunk.len()]);
        }
    };
    if let Some(width) = width(
        pattern.len(),
        to.address(),
        to.len(),
        target.max_fill_pattern(),
    ) {
        // Aligned, because drivers read a pattern as words.
        let mut words = [0u128; LONGEST / 16];
        let pattern = &mut bytemuck::cast_slice_mut(&mut words)[..width];
        repeat_into(pattern);
        let list = target.list()?;
        return (0..to.len())
            .step_by(MAX_COMMAND as usize)
            .try_for_each(|at| list.fill(to.part(at, MAX_COMMAND), pattern));
    }

    let seed = to.part(0, SEED.next_multiple_of(pattern.len()) as u64);
    target.upload(seed, |bytes| {
        repeat_into(bytes);
        Ok(())
    })?;
    let mut filled = seed.len();
    while filled < to.len() {
        copy(target.list()?, to.part(0, filled), to.part(filled, filled))?;
        filled *= 2;
    }
    Ok(())
}

/// A pattern that repeats to the same bytes, halved as often as that can be done.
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

/// The length of pattern with which the driver can do a fill itself.
fn width(pattern: usize, address: u64, len: u64, limit: u64) -> Option<usize> {
    // Intel's two-byte fills have been wrong at some offsets.
    let width = if pattern == 2 { 4 } else { pattern };
    let fits = width.is_power_of_two() && width <= LONGEST && width as u64 <= limit;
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
        assert_eq!(width(1, 3, 5, 1), Some(1));
        assert_eq!(width(2, 8, 8, 128), Some(4));
        assert_eq!(width(2, 2, 8, 128), None);
        assert_eq!(width(4, 8, 6, 128), None);
        assert_eq!(width(4, 8, 8, 1), None);
        assert_eq!(width(12, 48, 48, 128), None);
    }
}
