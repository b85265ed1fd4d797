//! Records which bytes of a device allocation have ever been written.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

/// The bytes that one bitmap covers. A page needs a bitmap only once it is partly written, so a
/// huge allocation costs little.
const PAGE: usize = 1 << 16;
/// Each byte of a bitmap has the bits of this many bytes. A write of a whole word then needs only a
/// store, and no atomic update, which would wait for the cache misses of all the earlier writes.
const WORD: usize = 4;
const WHOLE_WORD: u8 = (1 << WORD) - 1;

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
    bits: OnceLock<Box<[AtomicU8]>>,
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

    #[inline(always)]
    pub fn mark(&self, range: Range<usize>) {
        // A fast path for scattered writes, which are marked one by one.
        let offset = range.start % WORD;
        if (1..=WORD - offset).contains(&range.len())
            && let Some(bits) = self.pages[range.start / PAGE].bits.get()
        {
            return mark_in_word(&bits[range.start % PAGE / WORD], offset, range.len());
        }
        self.mark_any(range);
    }

    fn mark_any(&self, Range { mut start, end }: Range<usize>) {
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
                let zeros = || (0..length.div_ceil(WORD)).map(|_| 0.into()).collect();
                let words = &page.bits.get_or_init(zeros)[offset / WORD..];
                let count = (length - offset).min(end - start);
                if offset % WORD == 0 && count >= WORD {
                    let whole = &words[..count / WORD];
                    whole.iter().for_each(|it| it.store(WHOLE_WORD, Relaxed));
                    start += whole.len() * WORD;
                } else {
                    let count = count.min(WORD - offset % WORD);
                    mark_in_word(&words[0], offset % WORD, count);
                    start += count;
                }
            }
        }
    }

    /// Whether the byte at `offset` is written, and a number of bytes from there on, at least one,
    /// of which the same is true. It looks at little more than `wanted` bytes.
    #[inline]
    fn run_at(&self, offset: usize, wanted: usize) -> (bool, usize) {
        let (page, offset) = (&self.pages[offset / PAGE], offset % PAGE);
        let is_full = page.is_full.load(Relaxed);
        let Some(bits) = page.bits.get().filter(|_| !is_full) else {
            return (is_full, PAGE - offset);
        };
        let (words, skipped) = (&bits[offset / WORD..], offset % WORD);
        let first = words[0].load(Relaxed);
        if first != 0 && first != WHOLE_WORD {
            return (first >> skipped & 1 == 1, 1);
        }
        let later = words[1..].iter().take((skipped + wanted - 1) / WORD);
        let count = 1 + later.take_while(|it| it.load(Relaxed) == first).count();
        (first != 0, count * WORD - skipped)
    }

    /// A mask for the value of up to 8 bytes at `start`, in which the unwritten bytes are set.
    #[inline(always)]
    pub fn unwritten(&self, start: usize, size: usize) -> u64 {
        let ones = |bytes: usize| u64::MAX >> (64 - 8 * bytes);
        // A fast path for a word that is all the same, since every load comes here.
        let page = &self.pages[start / PAGE];
        if start % WORD + size <= WORD {
            match page
                .bits
                .get()
                .map_or(0, |it| it[start % PAGE / WORD].load(Relaxed))
            {
                WHOLE_WORD => return 0,
                0 if !page.is_full.load(Relaxed) => return ones(size),
                _ => {}
            }
        }
        let runs = self.runs(start..start + size).filter(|run| !run.0);
        runs.fold(0, |mask, (_, run)| {
            mask | ones(run.len()) << (8 * (run.start - start))
        })
    }

    /// Splits a range into parts that are all written or all unwritten, and says which.
    #[inline]
    pub fn runs(
        &self,
        Range { mut start, end }: Range<usize>,
    ) -> impl Iterator<Item = (bool, Range<usize>)> {
        std::iter::from_fn(move || {
            let (is_written, length) = (start < end).then(|| self.run_at(start, end - start))?;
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

#[inline(always)]
fn mark_in_word(word: &AtomicU8, offset: usize, count: usize) {
    let bits = ((1 << count) - 1) << offset;
    if bits == WHOLE_WORD {
        word.store(bits, Relaxed);
    } else if word.load(Relaxed) & bits != bits {
        word.fetch_or(bits, Relaxed);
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
            for _ in 0..1000 {
                let start = random.usize(..SIZE - 8);
                let range = start..start + random.usize(1..=8);
                let bytes = model[range.clone()].iter();
                let mask = bytes.rfold(0, |mask, &it| mask << 8 | if it { 0 } else { 0xff });
                assert_eq!(written.unwritten(start, range.len()), mask, "seed {seed}");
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
