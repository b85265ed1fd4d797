//! What a capture can know of the contents of buffers.
//!
//! After a failure the device's memory can't be read. So only what the host has supplied is known:
//! the bytes that it wrote, and the patterns of fills. What a kernel has computed is not.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::report::capture::{Action, Key, Span, Usage};
use crate::types::RangeMap;

/// How many of the host's latest bytes are kept.
pub(super) const MAX_HOST_BYTES: usize = 256 << 20;
/// A buffer whose known contents are in more pieces than this counts as unknown.
const MAX_PIECES: usize = 4096;

/// The latest bytes that the host has written. A range of them is counted from the first byte that
/// was ever added, so it stays valid as older bytes are dropped.
#[derive(Debug, Default)]
pub(super) struct HostBytes {
    kept: VecDeque<u8>,
    dropped: usize,
}

impl HostBytes {
    pub(super) fn add(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.end();
        let excess = (self.kept.len() + bytes.len()).saturating_sub(MAX_HOST_BYTES);
        self.dropped += self.kept.drain(..excess.min(self.kept.len())).len();
        let capacity = (self.kept.len() + bytes.len()).next_power_of_two();
        self.kept.reserve_exact(capacity - self.kept.len());
        self.kept.extend(bytes);
        start..self.end()
    }

    pub(super) fn end(&self) -> usize {
        self.dropped + self.kept.len()
    }

    /// The bytes of a range that [`add`](Self::add) has returned, unless any has been dropped.
    pub(super) fn get(&self, range: &Range<usize>) -> Option<impl Iterator<Item = &u8>> {
        let start = range.start.checked_sub(self.dropped)?;
        Some(self.kept.range(start..start + range.len()))
    }
}

/// The known contents of a range of a buffer.
#[derive(Clone, Copy, Debug)]
enum Piece {
    /// The byte at an offset is the host's byte at that offset plus this, wrapping.
    Written(u64),
    /// A pattern that starts at every multiple of four.
    Filled([u8; 4]),
}

/// The known contents of buffers at one moment.
#[derive(Debug, Default)]
pub(super) struct KnownContents(FxHashMap<Key, RangeMap<Piece>>);

impl KnownContents {
    /// Moves on to the moment after an action, apart from its tables or its list.
    pub(super) fn apply(&mut self, action: &Action) {
        let known = match *action {
            Action::Write { to, ref data } => Vec::from_iter(data.iter().map(|data| {
                let shift = (data.start as u64).wrapping_sub(to.offset);
                (to.range(), Piece::Written(shift))
            })),
            Action::Fill { to, pattern } => {
                Vec::from_iter(pattern.map(|it| (to.range(), Piece::Filled(it))))
            }
            Action::Copy { from, to } => self.copied(from, to),
            _ => Vec::new(),
        };
        for (span, _) in action.spans().into_iter().filter(|it| it.1 != Usage::Read) {
            self.forget(span);
            let pieces = self.0.entry(span.buffer).or_default();
            for (range, piece) in &known {
                pieces.insert(range.clone(), *piece);
            }
        }
    }

    /// The pieces that a copy gives its destination.
    fn copied(&self, from: Span, to: Span) -> Vec<(Range<u64>, Piece)> {
        let distance = to.offset.wrapping_sub(from.offset);
        let pieces = self.0.get(&from.buffer).into_iter();
        let moved = pieces
            .flat_map(|it| it.parts(from.range()))
            .map(|(range, &piece)| {
                let piece = match piece {
                    Piece::Written(shift) => Piece::Written(shift.wrapping_sub(distance)),
                    Piece::Filled(mut pattern) => {
                        pattern.rotate_right(distance as usize % 4);
                        Piece::Filled(pattern)
                    }
                };
                (
                    range.start.wrapping_add(distance)..range.end.wrapping_add(distance),
                    piece,
                )
            });
        moved.collect()
    }

    pub(super) fn forget(&mut self, span: Span) {
        if let Some(pieces) = self.0.get_mut(&span.buffer) {
            match pieces.len() < MAX_PIECES {
                true => pieces.remove(span.range()),
                false => *pieces = RangeMap::default(),
            }
        }
    }

    pub(super) fn remove_buffer(&mut self, buffer: Key) {
        self.0.remove(&buffer);
    }

    /// The writes and fills that give a buffer its known contents. A fill may be misaligned.
    pub(super) fn actions(&self, buffer: Key) -> impl Iterator<Item = Action> {
        let pieces = self.0.get(&buffer).into_iter();
        pieces
            .flat_map(|it| it.parts(0..u64::MAX))
            .map(move |(range, piece)| {
                let (offset, len) = (range.start, range.end - range.start);
                let to = Span {
                    buffer,
                    offset,
                    len,
                };
                match *piece {
                    Piece::Written(shift) => {
                        let start = offset.wrapping_add(shift) as usize;
                        let data = Some(start..start + len as usize);
                        Action::Write { to, data }
                    }
                    Piece::Filled(pattern) => Action::Fill {
                        to,
                        pattern: Some(pattern),
                    },
                }
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_contents_agree_with_an_array_of_bytes() {
        const LEN: u64 = 64;
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut known, mut host) = (KnownContents::default(), HostBytes::default());
        let mut model = [[None; LEN as usize]; 2];
        let indices = |span: Span| span.offset as usize..span.range().end as usize;
        for step in 0..3000 {
            let (buffer, len) = (rng.u64(..2), rng.u64(1..=LEN / 2));
            let [to, from] = [buffer, 1 - buffer].map(|buffer| {
                let offset = rng.u64(..=LEN - len);
                Span {
                    buffer,
                    offset,
                    len,
                }
            });
            let pattern = rng.u32(..).to_le_bytes();
            let bytes = Vec::from_iter(to.range().map(|at| pattern[at as usize % 4]));
            let (action, values) = match rng.u8(..4) {
                0 => (
                    Action::Write {
                        to,
                        data: Some(host.add(&bytes)),
                    },
                    None,
                ),
                1 => (
                    Action::Fill {
                        to,
                        pattern: Some(pattern),
                    },
                    None,
                ),
                2 => (
                    Action::Write { to, data: None },
                    Some(vec![None; bytes.len()]),
                ),
                _ => {
                    let copied = model[from.buffer as usize][indices(from)].to_vec();
                    (Action::Copy { from, to }, Some(copied))
                }
            };
            let values = values.unwrap_or_else(|| bytes.into_iter().map(Some).collect());
            model[buffer as usize][indices(to)].copy_from_slice(&values);
            known.apply(&action);

            let mut rebuilt = [None; LEN as usize];
            for action in known.actions(buffer) {
                match action {
                    Action::Write { to, data } => {
                        let bytes = host.get(data.as_ref().unwrap()).unwrap();
                        indices(to)
                            .zip(bytes)
                            .for_each(|(at, &it)| rebuilt[at] = Some(it));
                    }
                    Action::Fill { to, pattern } => {
                        indices(to).for_each(|at| rebuilt[at] = pattern.map(|it| it[at % 4]));
                    }
                    other => panic!("{other:?}"),
                }
            }
            assert_eq!(rebuilt, model[buffer as usize], "step {step}");
        }
    }

    #[test]
    fn only_the_latest_bytes_are_kept() {
        let mut host = HostBytes::default();
        let (first, second) = (host.add(&[1, 2]), host.add(&[3, 4]));
        let chunk = vec![0; (MAX_HOST_BYTES - 4) / 4];
        for _ in 0..4 {
            host.add(&chunk);
        }
        assert!(host.get(&first).unwrap().eq(&[1, 2]));
        let last = host.add(&[5]);
        assert!(host.get(&first).is_none());
        assert!(host.get(&second).unwrap().eq(&[3, 4]));
        assert!(host.get(&last).unwrap().eq(&[5]));
        assert!(host.kept.capacity() <= MAX_HOST_BYTES);
    }
}
