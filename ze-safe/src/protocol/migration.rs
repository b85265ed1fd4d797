//! A process-wide lock that lets only one thread at a time migrate shared memory.
//!
//! On an Arc B580, Intel's driver takes two of its locks in both orders. A submission to the copy
//! engine locks that engine, and then the table of shared allocations. A migration locks the table,
//! and then the copy engine (`stopDirectSubmissionForCopyEngine`). Two threads that do these at
//! once can deadlock, even in different contexts.

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

/// Takes the lock. Hold it while submitting work that uses shared memory which the driver migrates,
/// and while the host accesses such memory in a way that can cause a page fault.
pub(crate) fn lock_migration() -> MigrationGuard {
    // The lock is reentrant because the user's raw function runs under it, and may submit work to
    // another context.
    static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());
    LOCK.lock()
}

pub(crate) type MigrationGuard = ReentrantMutexGuard<'static, ()>;
