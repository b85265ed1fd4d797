//! The ranges of a block that its guards have claimed.

use std::ops::Range;
use std::sync::Arc;

use iset::IntervalMap;
use rustc_hash::FxHashMap;

use super::attempt::AttemptFailFlag;
use crate::protocol::Mode;

/// The claims on one block. Adding one, removing one and finding a conflict take logarithmic time.
#[derive(Debug, Default)]
pub(super) struct Claims {
    by_token: FxHashMap<u64, Claim>,
    /// The number of read guards that have claimed each range.
    read: IntervalMap<u64, usize>,
    /// The same for write guards.
    write: IntervalMap<u64, usize>,
}

/// The range that one guard has claimed.
#[derive(Debug)]
struct Claim {
    range: Range<u64>,
    mode: Mode,
    /// Whether the user has been given a write guard for this claim. Until then, the host can't
    /// have written to its range.
    has_write_guard: bool,
    /// The attempt of `Runtime::retry` in which that guard was taken.
    attempt: Option<Arc<AttemptFailFlag>>,
}

/// A write guard that has lived through a recovery. It still points to the old session's memory, so
/// its writes will never reach the buffer.
#[derive(Debug)]
pub(super) struct OutdatedGuard {
    pub(super) range: Range<u64>,
    /// The attempt of `Runtime::retry` in which the guard was taken.
    attempt: Option<Arc<AttemptFailFlag>>,
    /// Whether the current recovery may restore the range. If not, the range stays lost.
    pub(super) may_restore_range: bool,
}

impl OutdatedGuard {
    /// If the guard's attempt is still running, this makes that attempt fail. The guard's writes
    /// then don't matter, so its range can be restored.
    pub(super) fn fail_running_attempt(&mut self) {
        let attempt = self.attempt.as_ref();
        self.may_restore_range = attempt.is_some_and(|it| it.try_force_failure());
    }
}

impl Claims {
    /// Adds a claim on a range that isn't empty. `token` identifies it among those of its block.
    pub(super) fn insert(&mut self, token: u64, range: Range<u64>, mode: Mode) {
        *self.counts(mode).entry(range.clone()).or_default() += 1;
        let claim = Claim {
            range,
            mode,
            has_write_guard: false,
            attempt: None,
        };
        self.by_token.insert(token, claim);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_token.is_empty()
    }

    pub(super) fn remove(&mut self, token: u64) {
        let Some(Claim { range, mode, .. }) = self.by_token.remove(&token) else {
            return;
        };
        let counts = self.counts(mode);
        match counts.get_mut(range.clone()) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(range)),
        }
    }

    /// Records that a claim's write guard has been returned to the user.
    pub(super) fn note_write_guard_created(
        &mut self,
        token: u64,
        attempt: Option<Arc<AttemptFailFlag>>,
    ) {
        if let Some(claim) = self.by_token.get_mut(&token) {
            (claim.has_write_guard, claim.attempt) = (true, attempt);
        }
    }

    /// Ends all the claims in a recovery, and returns those that have a write guard, with their
    /// tokens.
    pub(super) fn into_outdated_guards(self) -> impl Iterator<Item = (u64, OutdatedGuard)> {
        let claims = self.by_token.into_iter();
        claims
            .filter(|(_, it)| it.has_write_guard)
            .map(|(token, it)| {
                let guard = OutdatedGuard {
                    range: it.range,
                    attempt: it.attempt,
                    may_restore_range: false,
                };
                (token, guard)
            })
    }

    /// The range and the mode of a claim that conflicts with an access, if there is one.
    pub(super) fn conflict(&self, range: Range<u64>, mode: Mode) -> Option<(Range<u64>, Mode)> {
        if range.is_empty() || self.is_empty() {
            return None;
        }
        let first = |counts: &IntervalMap<u64, usize>| counts.intervals(range.clone()).next();
        match first(&self.write) {
            Some(claimed) => Some((claimed, Mode::Update)),
            None if mode == Mode::Read => None,
            None => Some((first(&self.read)?, Mode::Read)),
        }
    }

    fn counts(&mut self, mode: Mode) -> &mut IntervalMap<u64, usize> {
        match mode {
            Mode::Read => &mut self.read,
            Mode::Update | Mode::Overwrite => &mut self.write,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::overlap;

    #[test]
    fn conflicts_agree_with_a_search_of_every_claim() {
        let mut rng = fastrand::Rng::with_seed(4);
        let (mut claims, mut model) = (Claims::default(), Vec::<(u64, Range<u64>, Mode)>::new());
        for token in 0..5000 {
            let start = rng.u64(..32);
            let range = start..start + rng.u64(1..4);
            let mode = if rng.bool() { Mode::Read } else { Mode::Update };
            let conflicts = model.iter().any(|(_, claimed, other)| {
                overlap(claimed, &range) && (mode, *other) != (Mode::Read, Mode::Read)
            });
            assert_eq!(claims.conflict(range.clone(), mode).is_some(), conflicts);
            if !conflicts {
                claims.insert(token, range.clone(), mode);
                model.push((token, range, mode));
            }
            if model.len() > 15 {
                claims.remove(model.swap_remove(rng.usize(..model.len())).0);
            }
        }
    }
}
