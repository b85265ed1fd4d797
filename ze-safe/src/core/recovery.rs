//! Starting again after a crash, a hang or the loss of a device.

use std::cell::Cell;
use std::sync::Weak;
use std::sync::atomic::Ordering;

use super::{RuntimeShared, Session};
use crate::protocol::Inventory;
use crate::types::{Error, Result};

impl RuntimeShared {
    /// If the session has failed, starts another and rebuilds every context in it.
    pub(crate) fn recover(&self) -> Result<()> {
        let recovering = self.recovering.lock();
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

    fn restart(&self, old: &Session, first: &Error, last: &Error) -> Result<()> {
        let generation = self.sessions.fetch_add(1, Ordering::Relaxed) + 1;
        let (new, inventory) = Session::start(&*self.connector, generation, Some(last))?;
        if identities(&inventory).ne(identities(&self.inventory)) {
            return Err(Error::NoDevice {
                detail:
                    "the devices are not those that the runtime had\n  help:   start a new runtime"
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
        for shared in &contexts {
            self.name_subject(shared, &new);
            shared.rebuild(old, first, &new)?;
        }
        *self.session.write() = new;
        contexts.iter().for_each(|shared| shared.resume());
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
