//! Handles errors as a long-running service would: it recovers the runtime and tries again.

use ze_safe::{Context, Error, Result, Runtime};

/// Repeats operations on a runtime until they succeed.
#[derive(Clone, Copy)]
pub struct Retry<'a> {
    pub runtime: &'a Runtime,
    /// Called with each error. It panics if the test doesn't expect that error.
    pub check_error: &'a (dyn Fn(&Error) + Sync),
}

impl Retry<'_> {
    pub fn until_ok<T>(self, mut step: impl FnMut() -> Result<T>) -> T {
        loop {
            let restarts = self.runtime.restarts();
            match step() {
                Ok(value) => return value,
                // Another thread has recovered in the middle of the step.
                Err(Error::ContentsLost { .. }) if self.runtime.restarts() != restarts => {}
                Err(error) => {
                    (self.check_error)(&error);
                    self.recover();
                }
            }
        }
    }

    pub fn recover(self) {
        while let Err(error) = self.runtime.recover() {
            (self.check_error)(&error);
        }
    }

    pub fn context(self) -> Context {
        self.until_ok(|| self.runtime.default_device()?.context())
    }
}
