//! A signal that the host is going to give.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::api::Context;
use crate::core::{ContextShared, PromiseState, Session};
use crate::types::Result;

/// The host's promise to signal an event, from [`Event::promise`](crate::Event::promise). Dropping
/// it keeps the promise, so an early return can't leave a stream waiting for ever.
#[must_use = "dropping a promise signals its event"]
pub struct Promise(pub(super) HostSignal);

/// A promised signal, and the session in which it was promised.
#[derive(Clone, Debug)]
pub(super) struct HostSignal {
    pub(super) state: Arc<PromiseState>,
    session: Arc<Session>,
    shared: Arc<ContextShared>,
}

impl Promise {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let session = context.shared.runtime.session();
        let state = session.promise()?;
        context.shared.open_promises.fetch_add(1, Ordering::AcqRel);
        let shared = Arc::clone(&context.shared);
        Ok(Self(HostSignal {
            state,
            session,
            shared,
        }))
    }

    /// Signals the event.
    #[doc(alias = "zeEventHostSignal")]
    pub fn signal(self) {}
}

impl Drop for Promise {
    fn drop(&mut self) {
        let HostSignal {
            state,
            session,
            shared,
        } = &self.0;
        session.keep_promise(state);
        shared.open_promises.fetch_sub(1, Ordering::AcqRel);
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").finish_non_exhaustive()
    }
}

impl HostSignal {
    /// Whether the promise has been kept. It fails if its session ended first.
    pub(super) fn is_done(&self) -> Result<bool> {
        let health = self.session.check();
        match self.state.is_kept() {
            true => Ok(true),
            false => health.map(|()| false),
        }
    }

    pub(super) async fn wait(&self) -> Result<()> {
        self.state.kept_or_failed.opened().await;
        self.is_done().map(drop)
    }
}
