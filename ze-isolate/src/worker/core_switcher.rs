//! Moves the worker to another core when it keeps sharing one with the application.
//!
//! Linux tends to wake a thread on the core of the thread that woke it. While two threads take
//! turns, it leaves them on that core even if others are idle. Each round trip then costs two
//! context switches.

use crate::os::cores;

/// The bounds on how many consecutive messages must need a context switch before the worker moves.
const MIN_THRESHOLD: u32 = 8;
const MAX_THRESHOLD: u32 = 1 << 16;

/// Decides when to move. It backs off exponentially while moving doesn't help, as on a machine with
/// no idle core.
#[derive(Debug)]
pub struct CoreSwitcher {
    /// How many consecutive messages have needed a context switch.
    switches: u32,
    threshold: u32,
}

impl Default for CoreSwitcher {
    fn default() -> Self {
        Self {
            switches: 0,
            threshold: MIN_THRESHOLD,
        }
    }
}

impl CoreSwitcher {
    /// Counts a message that arrived during a spin-wait, and moves this thread if that is due.
    /// `switched` says whether the thread had to yield its core to another during that wait.
    #[inline]
    pub fn switch_core_if_contended(&mut self, switched: bool) {
        if self.is_due(switched) {
            cores::move_to_another_core();
        }
    }

    #[inline]
    fn is_due(&mut self, switched: bool) -> bool {
        if !switched {
            // This message needed no context switch, so the last move has helped, and the threshold
            // is lowered by an eighth. About ten such messages undo the fourfold increase that one
            // move causes.
            let lower = self.threshold - self.threshold / 8;
            (self.switches, self.threshold) = (0, lower.max(MIN_THRESHOLD));
            return false;
        }
        self.switches += 1;
        let due = self.switches >= self.threshold;
        if due {
            (self.switches, self.threshold) = (0, MAX_THRESHOLD.min(self.threshold * 4));
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(core_switcher: &mut CoreSwitcher, switched: impl Iterator<Item = bool>) -> usize {
        switched.filter(|&it| core_switcher.is_due(it)).count()
    }

    #[test]
    fn moving_backs_off_while_it_does_not_help_and_resumes_later() {
        let core_switcher = &mut CoreSwitcher::default();
        assert_eq!(
            moves(core_switcher, (0..100_000).map(|n| n % MIN_THRESHOLD > 0)),
            0
        );
        assert_eq!(moves(core_switcher, (0..100_000).map(|_| true)), 7);
        assert_eq!(moves(core_switcher, (0..100).map(|_| false)), 0);
        assert_eq!(moves(core_switcher, (0..MIN_THRESHOLD).map(|_| true)), 1);
    }
}
