//! How physical memory is mapped into a *reservation*, the address range of a growable buffer.
//!
//! Memory is mapped in *pieces*, from the start of the reservation on. Intel's driver can unmap only
//! whole pieces, and under i915 each submission takes longer with every piece that exists. Pieces
//! therefore get longer as the buffer does: there are four between one power of two and the next.
//! Their boundaries don't depend on the steps in which the buffer grew.

/// The smallest piece, and the alignment of all. Intel's driver derives the page size from each
/// call's length, and uses this one from this length on.
pub(crate) const PAGE: u64 = 2 << 20;
const MAX_PIECE: u64 = 256 << 20;

/// The length of the pieces that hold the first `len` of a reservation's `capacity` bytes.
pub(crate) fn mapped_len(len: u64, capacity: u64) -> u64 {
    let piece = (1 << len.max(1).ilog2() >> 2).clamp(PAGE, MAX_PIECE);
    len.next_multiple_of(piece)
        .min(capacity.next_multiple_of(PAGE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_few_and_waste_little() {
        const CAPACITY: u64 = (16 << 30) - 5;
        let next = |&end: &u64| (end < CAPACITY).then(|| mapped_len(end + 1, CAPACITY));
        let ends = Vec::from_iter(std::iter::successors(Some(0), next));
        assert_eq!(ends.len() - 1, 92);
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..10_000 {
            let len = rng.u64(..=CAPACITY) >> rng.u32(..34);
            let mapped = mapped_len(len, CAPACITY);
            assert_eq!(ends.iter().find(|&&end| end >= len), Some(&mapped));
            assert!(mapped - len < (len / 4).clamp(PAGE, MAX_PIECE), "{len}");
        }
    }
}
