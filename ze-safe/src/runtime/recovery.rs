//! Starting again after a crash, a hang or the loss of a device.

use std::cell::Cell;
use std::sync::Weak;
use std::sync::atomic::Ordering;

use super::{Runtime, take_inventory};
use crate::seam::Inventory;
use crate::session::{Session, on_thread};
use crate::{Error, Result};

impl Runtime {
    /// Starts a new worker, and rebuilds the objects behind every handle of this runtime. In this
    /// process, it makes new contexts in place of a lost one, and leaks the old. That works only if
    /// the driver can still use the device, which Intel's can't after a GPU reset.
    ///
    /// On a healthy runtime it does nothing, and many callers at once cause one restart.
    ///
    /// - Buffers get their contents back from a [checkpoint](crate::Stream::checkpoint), a
    ///   [file](crate::Stream::write_file) or a [function](crate::Stream::write_with). All others
    ///   give [`Error::ContentsLost`] until they are overwritten.
    /// - Work in flight is not run again. Its events give the old error. So does the next call on
    ///   its stream, once, unless that stream has returned it already, or was last used by the
    ///   thread that recovers and never by a future.
    ///
    /// # Errors
    /// [`Error::RestartLimit`] ends a crash loop. [`Error::Unsupported`] says that the device stays
    /// lost for this process, so that only a worker could recover. After any error the runtime is as it was, and this
    /// can be called again.
    pub fn recover(&self) -> Result<()> {
        let recovering = self.0.recovering.lock();
        let old = self.session();
        let Err(first) = old.check() else {
            return Ok(());
        };
        if recovering.replace(true) {
            return Err(Error::invalid(
                "`recover` was called from a function that a recovery is running",
                "a function given to `write_with` should only produce its data",
            ));
        }
        let _reset = Reset(&recovering);
        let mut last = first.clone();
        loop {
            match self.restart(&old, &first, &last) {
                // A worker's connector backs off, and gives up in the end.
                Err(error) if error.report().is_some() && !old.is_in_process() => last = error,
                result => return result,
            }
        }
    }

    /// [`recover`](Self::recover) as a future. It runs on a thread of its own, and goes on if the
    /// future is dropped.
    pub async fn recover_async(&self) -> Result<()> {
        if self.health().is_ok() {
            return Ok(());
        }
        let runtime = self.clone();
        on_thread("ze-recover", move || runtime.recover()).await
    }

    /// How often the driver has been started again. Contents may have gone back to a checkpoint
    /// between two calls that give different numbers.
    pub fn restarts(&self) -> u64 {
        self.session().generation - 1
    }

    fn restart(&self, old: &Session, first: &Error, last: &Error) -> Result<()> {
        let generation = self.0.sessions.fetch_add(1, Ordering::Relaxed) + 1;
        let new = Session::start(&*self.0.connector, generation, Some(last))?;
        if identities(&take_inventory(&new)?).ne(identities(self.inventory())) {
            return Err(Error::NoDevice {
                detail:
                    "the devices are not those that the runtime had\n  help:   start a new runtime"
                        .into(),
                diagnoses: Vec::new(),
            });
        }
        let contexts: Vec<_> = self
            .0
            .contexts
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        for scope in &contexts {
            self.name_subject(scope, &new);
            scope.rebuild(old, first, &new)?;
        }
        *self.0.session.write() = new;
        contexts.iter().for_each(|scope| scope.resume());
        Ok(())
    }
}

fn identities(inventory: &Inventory) -> impl Iterator<Item = impl PartialEq> {
    inventory
        .devices
        .iter()
        .map(|it| (it.driver, it.properties.uuid, it.properties.device_id))
}

struct Reset<'a>(&'a Cell<bool>);

impl Drop for Reset<'_> {
    fn drop(&mut self) {
        self.0.set(false);
    }
}
