//! Records which bytes of a device allocation have ever been written.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// The bytes that one bitmap covers. A page needs a bitmap only once it is partly written, so a
/// huge allocation costs little.
const PAGE: usize = 1 << 16;

/// A set of offsets that only grows. Whatever orders a write before a read also orders their uses
/// of this set, so its own atomics can be relaxed.
#[derive(Debug)]
pub struct Written {
    size: usize,
    pages: Box<[Page]>,
    /// How many of the pages are not known to be full.
    unfilled: AtomicUsize,
}

#[derive(Debug, Default)]
struct Page {
    is_full: AtomicBool,
    bits: OnceLock<Box<[AtomicU64]>>,
}

impl Written {
    /// The empty set, for an allocation of `size` bytes.
    pub fn new(size: usize) -> Self {
        let count = size.div_ceil(PAGE);
        Self {
            size,
            pages: (0..count).map(|_| Page::default()).collect(),
            unfilled: count.into(),
        }
    }

    /// Whether copies or fills have written every byte, so that accesses need not look at the set.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.unfilled.load(Relaxed) == 0
    }

    #[inline]
    pub fn mark(&self, Range { mut start, end }: Range<usize>) {
        while start < end {
            let (page, offset) = (&self.pages[start / PAGE], start % PAGE);
            let length = PAGE.min(self.size - (start - offset));
            if page.is_full.load(Relaxed) {
                start += length - offset;
            } else if offset == 0 && end - start >= length {
                if !page.is_full.swap(true, Relaxed) {
                    self.unfilled.fetch_sub(1, Relaxed);
                }
            } else {
                let zeros = || {
                    (0..length.div_ceil(64))
                        .map(|_| AtomicU64::new(0))
                        .collect()
                };
                let word = &page.bits.get_or_init(zeros)[offset / 64];
                let count = (64 - offset % 64).min(end - start);
                let bits = u64::MAX >> (64 - count) << (offset % 64);
                if word.load(Relaxed) & bits != bits {
                    word.fetch_or(bits, Relaxed);
                }
                start += count;
            }
        }
    }

    /// Whether the byte at `offset` is written, and a number of bytes from there on, at least one,
    /// of which the same is true.
    #[inline]
    fn run_at(&self, offset: usize) -> (bool, usize) {
        let (page, offset) = (&self.pages[offset / PAGE], offset % PAGE);
        let is_full = page.is_full.load(Relaxed);
        let Some(bits) = page.bits.get().filter(|_| !is_full) else {
            return (is_full, PAGE - offset);
        };
        let word = bits[offset / 64].load(Relaxed) >> (offset % 64);
        match word & 1 {
            1 => (true, word.trailing_ones() as usize),
            _ => (
                false,
                (word.trailing_zeros() as usize).min(64 - offset % 64),
            ),
        }
    }

    /// Splits a range into parts that are all written or all unwritten, and says which.
    #[inline]
    pub fn runs(
        &self,
        Range { mut start, end }: Range<usize>,
    ) -> impl Iterator<Item = (bool, Range<usize>)> {
        std::iter::from_fn(move || {
            let (is_written, length) = (start < end).then(|| self.run_at(start))?;
            let run = start..end.min(start + length);
            start = run.end;
            Some((is_written, run))
        })
    }

    /// Marks the bytes from `offset` on that a copy gave written values. A `source` that keeps no
    /// record counts as written.
    pub fn mark_copied(&self, offset: usize, source: Option<&Self>, range: Range<usize>) {
        let Some(source) = source else {
            return self.mark(offset..offset + range.len());
        };
        for (_, run) in source
            .runs(range.clone())
            .filter(|&(is_written, _)| is_written)
        {
            let start = offset + (run.start - range.start);
            self.mark(start..start + run.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_set_holds_exactly_the_bytes_that_were_marked() {
        const SIZE: usize = 3 * PAGE + 77;
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (written, mut model) = (Written::new(SIZE), vec![false; SIZE]);
            for _ in 0..10 {
                let (start, longest) = (random.usize(..SIZE), 1usize << random.u32(..18));
                let range = start..SIZE.min(start + random.usize(..longest));
                written.mark(range.clone());
                model[range].fill(true);
            }
            let copy = Written::new(SIZE);
            copy.mark_copied(0, Some(&written), 5..SIZE);
            let bytes = |(is_written, run): (bool, Range<usize>)| run.map(move |_| is_written);
            let found: Vec<_> = copy.runs(0..SIZE - 5).flat_map(bytes).collect();
            assert!(found == model[5..], "seed {seed}");
            written.mark(1..SIZE);
            written.mark(PAGE..SIZE);
            assert!(!written.is_full());
            written.mark(0..PAGE);
            assert!(written.is_full());
        }
    }
}
