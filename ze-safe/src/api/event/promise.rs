//! Promises, which let streams wait for a signal that the host has yet to give.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use crate::api::Context;
use crate::core::{ContextShared, PromiseState, Session};
use crate::report::Health;
use crate::types::Result;

/// The host's promise to signal an event, from [`Event::promise`](crate::Event::promise).
///
/// Dropping a promise signals the event too, so an early return can't leave a stream waiting for
/// ever.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// let buffer = context.device_buffer::<u32>(4)?;
/// let start = context.event();
/// let promise = start.promise()?;
///
/// stream.wait(&start)?;
/// stream.fill(&buffer, 7)?;
/// let filled = stream.record()?;
/// assert!(!filled.is_done()?); // The fill can't start before the host's signal.
///
/// promise.signal();
/// assert_eq!(stream.download(&buffer)?, [7; 4]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[must_use = "dropping a promise signals its event"]
pub struct Promise(pub(super) PromisedSignal);

/// A promised signal, and the session in which it was promised.
#[derive(Clone, Debug)]
pub(super) struct PromisedSignal {
    pub(super) state: Arc<PromiseState>,
    /// This is weak, so that an event doesn't keep the resources of a dead worker.
    session: Weak<Session>,
    health: Arc<Health>,
    shared: Arc<ContextShared>,
}

impl Promise {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let session = context.session();
        let state = session.promise()?;
        context
            .shared
            .unkept_promises
            .fetch_add(1, Ordering::AcqRel);
        let shared = Arc::clone(&context.shared);
        Ok(Self(PromisedSignal {
            state,
            session: Arc::downgrade(&session),
            health: Arc::clone(&session.health),
            shared,
        }))
    }

    /// Signals the event.
    #[doc(alias = "zeEventHostSignal")]
    pub fn signal(self) {}
}

impl Drop for Promise {
    fn drop(&mut self) {
        // This comes first, so that work which has been unblocked never counts as still waiting.
        self.0.shared.unkept_promises.fetch_sub(1, Ordering::AcqRel);
        if let Some(session) = self.0.session.upgrade() {
            session.keep_promise(&self.0.state);
        }
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").finish_non_exhaustive()
    }
}

impl PromisedSignal {
    /// Whether the host has given the signal. Fails if the session ended before it did.
    pub(super) fn is_done(&self) -> Result<bool> {
        let current = self.shared.runtime.session();
        let health = self
            .health
            .check_as_seen_from(&current.health)
            .and_then(|()| current.check());
        match self.state.is_kept() {
            true => Ok(true),
            false => health.map(|()| false),
        }
    }

    pub(super) async fn wait(&self) -> Result<()> {
        self.is_done()?;
        self.state.kept_or_failed.opened().await;
        match self.state.is_kept() {
            true => Ok(()),
            false => self.health.check(),
        }
    }
}
