//! Lets one thread of the process at a time migrate shared memory.
//!
//! On an Arc B580, Intel's driver takes two of its locks in both orders. A submission to the copy engine
//! locks that engine, and then the table of shared allocations. A migration locks the table, and then the
//! copy engine (`stopDirectSubmissionForCopyEngine`). Two threads that do these at once can deadlock,
//! even in different contexts.

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

/// To be held while submitting work that names such memory, and while the host touches it in a way
/// that can fault.
pub(crate) fn lock_migration() -> MigrationGuard {
    // A raw function runs under the lock, and may use another context.
    static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());
    LOCK.lock()
}

pub(crate) type MigrationGuard = ReentrantMutexGuard<'static, ()>;
