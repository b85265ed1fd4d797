//! Gets the worker off the application's core.
//!
//! A scheduler likes to wake a thread on its waker's core, and to leave two threads there while they
//! take turns, however idle the other cores are. Each round trip then costs two switches.

use crate::os::cores;

/// How many orders in a row have to come in by a switch before the first move, and at most.
const LEAST: u32 = 8;
const MOST: u32 = 1 << 16;

/// Moves ever more seldom while that doesn't help, as on a machine with no core to spare.
#[derive(Debug)]
pub struct Elbow {
    switches: u32,
    limit: u32,
}

impl Default for Elbow {
    fn default() -> Self {
        Self {
            switches: 0,
            limit: LEAST,
        }
    }
}

impl Elbow {
    /// Notes an order that came while this thread spun, or else yielded its core to another.
    #[inline]
    pub fn note(&mut self, switched: bool) {
        if self.is_due(switched) {
            cores::change();
        }
    }

    #[inline]
    fn is_due(&mut self, switched: bool) -> bool {
        if !switched {
            (self.switches, self.limit) = (0, LEAST.max(self.limit - 1));
            return false;
        }
        self.switches += 1;
        let due = self.switches >= self.limit;
        if due {
            (self.switches, self.limit) = (0, MOST.min(self.limit * 4));
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(elbow: &mut Elbow, switched: impl Iterator<Item = bool>) -> usize {
        switched.filter(|&it| elbow.is_due(it)).count()
    }

    #[test]
    fn moves_that_do_not_help_die_down_and_a_quiet_spell_revives_them() {
        let elbow = &mut Elbow::default();
        assert_eq!(moves(elbow, (0..100_000).map(|n| n % LEAST > 0)), 0);
        assert_eq!(moves(elbow, (0..100_000).map(|_| true)), 7);
        assert_eq!(moves(elbow, (0..MOST).map(|_| false)), 0);
        assert_eq!(moves(elbow, (0..LEAST).map(|_| true)), 1);
    }
}
