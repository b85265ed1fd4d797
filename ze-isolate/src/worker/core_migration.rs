//! Gets the worker off the application's core.
//!
//! A scheduler likes to wake a thread on its waker's core, and to leave two threads there while they
//! take turns, however idle the other cores are. Each round trip then costs two switches.

use crate::os::cores;

/// How many orders in a row have to come in by a switch before the first move, and at most.
const MIN_THRESHOLD: u32 = 8;
const MAX_THRESHOLD: u32 = 1 << 16;

/// Moves ever more seldom while that doesn't help, as on a machine with no core to spare.
#[derive(Debug)]
pub struct CoreMigration {
    switches: u32,
    threshold: u32,
}

impl Default for CoreMigration {
    fn default() -> Self {
        Self {
            switches: 0,
            threshold: MIN_THRESHOLD,
        }
    }
}

impl CoreMigration {
    /// Notes an order that came while this thread spun, or else yielded its core to another.
    #[inline]
    pub fn record_message(&mut self, switched: bool) {
        if self.is_due(switched) {
            cores::move_to_another_core();
        }
    }

    #[inline]
    fn is_due(&mut self, switched: bool) -> bool {
        if !switched {
            (self.switches, self.threshold) = (0, MIN_THRESHOLD.max(self.threshold - 1));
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

    fn moves(core_migration: &mut CoreMigration, switched: impl Iterator<Item = bool>) -> usize {
        switched.filter(|&it| core_migration.is_due(it)).count()
    }

    #[test]
    fn migration_backs_off_while_it_does_not_help_and_resumes_later() {
        let core_migration = &mut CoreMigration::default();
        assert_eq!(
            moves(core_migration, (0..100_000).map(|n| n % MIN_THRESHOLD > 0)),
            0
        );
        assert_eq!(moves(core_migration, (0..100_000).map(|_| true)), 7);
        assert_eq!(moves(core_migration, (0..MAX_THRESHOLD).map(|_| false)), 0);
        assert_eq!(moves(core_migration, (0..MIN_THRESHOLD).map(|_| true)), 1);
    }
}
