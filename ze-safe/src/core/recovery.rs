//! Recovery: replaces a session that a crash, a hang or a lost device has ended.
//!
//! 1. A new session starts. With `ze-isolate`, this starts a new worker.
//! 2. Its devices are compared with the runtime's, because handles name devices by index.
//! 3. Each live context is [rebuilt](super::rebuild) in the new session.
//! 4. The new session becomes the runtime's current one.
//!
//! Until the last step, every other operation still gets the failed session and returns its error,
//! so none sees a half-rebuilt context. If a step fails, the failed session stays current, and the
//! recovery can be tried again.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::progress::RecoveryCause;
use super::{RuntimeShared, Session, on_thread, oneshot};
use crate::protocol::{Inventory, Restart, WaitMode};
use crate::types::{Error, Result, make};

impl RuntimeShared {
    /// If the current session has failed, starts another and rebuilds every context in it.
    ///
    /// If another thread is already recovering, this waits and returns that thread's result.
    /// `retry` and `recover_async` call this.
    pub(crate) fn recover(&self) -> Result<()> {
        let user_called_recover = false;
        self.recover_or_share_result(user_called_recover)
    }

    /// Like [`recover`](Self::recover), for the user's own call of `Runtime::recover`. A stream
    /// normally returns an error, once, for the work that a recovery has discarded. This user
    /// already knows of the loss, so a stream skips that error if its latest work was submitted by
    /// this thread.
    pub(crate) fn recover_for_user(&self) -> Result<()> {
        let user_called_recover = true;
        self.recover_or_share_result(user_called_recover)
    }

    fn recover_or_share_result(&self, user_called_recover: bool) -> Result<()> {
        if self.current_session().check().is_ok() {
            return Ok(());
        }
        // In a forked child, the thread that holds the lock doesn't exist.
        if self.is_forked() && self.recovering.is_locked() {
            return Err(make::worker_error(
                "this process was forked during a recovery, so it can't use the runtime",
                "start a new runtime in the child",
            ));
        }
        let (failed_recoveries_before_lock, _) = *self.failed_recoveries.lock();
        let recovering = self.recovering.lock();
        let old = self.current_session();
        let Err(error) = old.check() else {
            return Ok(());
        };
        // The lock is reentrant, so that a nested call gets this error instead of a deadlock.
        if recovering.replace(true) {
            return Err(nested_recovery());
        }
        let _clear = ClearOnDrop(&recovering);
        // If a recovery failed while this thread waited for the lock, return its error.
        let (count, last_failure) = self.failed_recoveries.lock().clone();
        if count != failed_recoveries_before_lock {
            return last_failure;
        }
        let failure = RecoveryCause {
            error,
            user_called_recover,
        };
        // On a failed session, `collect` adds the fatal error to each profile that is being
        // recorded.
        self.profiles.collect();
        let cause = || failure.error.to_string();
        let _profile_timer =
            (self.profiles).start_timer("recovery", WaitMode::Blocking(None), cause);
        let result = self.restart_until_healthy(&old, &failure);
        if result.is_err() {
            *self.failed_recoveries.lock() = (count + 1, result.clone());
        }
        result
    }

    fn is_forked(&self) -> bool {
        self.process_id != std::process::id()
    }

    fn restart_until_healthy(&self, old: &Session, cause: &RecoveryCause) -> Result<()> {
        let (mut last_error, mut failed_restarts) = (cause.error.clone(), 0);
        loop {
            let restart = Restart {
                last_error: &last_error,
                failed_restarts,
            };
            match self.restart(old, cause, restart) {
                // The new worker has failed too, so try another. The connector pauses between
                // restarts, and ends a crash loop by returning `Error::RestartLimit`.
                Err(error) if error.is_crash_hang_or_device_loss() && !old.is_in_process() => {
                    (last_error, failed_restarts) = (error, failed_restarts + 1);
                }
                result => return result,
            }
        }
    }

    /// Runs [`recover`](Self::recover) on a thread, or waits for the thread that is running it.
    pub(crate) async fn recover_async(self: &Arc<Self>) -> Result<()> {
        let old = self.current_session();
        // A forked child has no recovery thread to wait for.
        if old.check().is_err() && self.is_forked() {
            return self.recover();
        }
        while old.check().is_err() && Arc::ptr_eq(&old, &self.current_session()) {
            if self.recovering.is_owned_by_current_thread() {
                return Err(nested_recovery());
            }
            let result_of_running_recovery = {
                let mut waiters = self.recovery_waiters.lock();
                let result = waiters.as_mut().map(|waiters| {
                    // Remove the waiters whose futures were dropped. Doing so only when the vector
                    // is full keeps the average cost constant.
                    if waiters.len() == waiters.capacity() {
                        waiters.retain(|it| !it.is_abandoned());
                        waiters.reserve(waiters.len());
                    }
                    let (sender, receiver) = oneshot();
                    waiters.push(sender);
                    receiver
                });
                // If no thread is recovering, create the list of waiters, so that later callers wait
                // for the thread that is started below.
                waiters.get_or_insert_default();
                result
            };
            match result_of_running_recovery {
                // That thread may have been finishing the recovery from an earlier failure, or may
                // have panicked, so the loop checks again.
                Some(result) => result.await?,
                None => {
                    let mut thread = RecoveryThread {
                        runtime: Arc::clone(self),
                        result: Ok(()),
                    };
                    return on_thread("ze-recover", move || thread.run()).await;
                }
            }
        }
        Ok(())
    }

    /// Starts one new session, and rebuilds the contexts in it. `cause` ended the `old` session.
    fn restart(&self, old: &Session, cause: &RecoveryCause, restart: Restart<'_>) -> Result<()> {
        let generation = self.session_count.load(Ordering::Relaxed) + 1;
        let started = Session::start(
            &*self.connector,
            self.captures.as_ref(),
            generation,
            Some(restart),
        );
        // At the restart limit no worker was started, so that doesn't count.
        if !matches!(started, Err(Error::RestartLimit { .. })) {
            self.session_count.store(generation, Ordering::Relaxed);
        }
        let (new, inventory) = started?;
        if device_identities(&inventory).ne(device_identities(&self.inventory)) {
            return Err(Error::NoDevice {
                detail:
                    "the devices have changed since the runtime started\n  help:   start a new runtime"
                        .into(),
                diagnoses: Vec::new(),
            });
        }
        let contexts: Vec<_> = self
            .contexts
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        for context in &contexts {
            // If the rebuild crashes the driver, the crash report names this device.
            *new.health.newest_device.lock() = Some(context.device);
            context.rebuild(old, cause, &new)?;
        }
        // Make the new session current. This happens under the profiler's lock, so that a running
        // profile moves to it at the same moment.
        (self.profiles).make_session_current(&new, || *self.session.write() = Arc::clone(&new));
        contexts
            .iter()
            .for_each(|context| context.finish_recovery(&new));
        Ok(())
    }
}

/// The job of the recovery thread. Dropping it passes its result to the waiting futures, even if the
/// thread could not start or has panicked.
struct RecoveryThread {
    runtime: Arc<RuntimeShared>,
    result: Result<()>,
}

impl RecoveryThread {
    fn run(&mut self) -> Result<()> {
        self.result = self.runtime.recover();
        self.result.clone()
    }
}

impl Drop for RecoveryThread {
    fn drop(&mut self) {
        let waiters = self.runtime.recovery_waiters.lock().take();
        for waiter in waiters.into_iter().flatten() {
            waiter.send(self.result.clone());
        }
    }
}

fn nested_recovery() -> Error {
    Error::invalid(
        "`recover` was called from a function that a recovery is running",
        "a function given to `write_with` should only produce its data",
    )
}

/// The values that identify each device across sessions.
fn device_identities(inventory: &Inventory) -> impl Iterator<Item = impl PartialEq> {
    inventory
        .devices
        .iter()
        .map(|it| (it.driver, it.properties.uuid, it.properties.device_id))
}

/// Clears the flag when it is dropped, even if the user's code panics during the recovery.
struct ClearOnDrop<'a>(&'a Cell<bool>);

impl Drop for ClearOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set(false);
    }
}
