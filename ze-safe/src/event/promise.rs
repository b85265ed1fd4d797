//! A signal that the host is going to give.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::seam::{Command, Id, Request};
use crate::session::{Latch, Session, block_on, done};
use crate::track::{Call, Owned};
use crate::{Context, Result};

/// The host's promise to signal an event, from [`Event::promise`](crate::Event::promise). Dropping
/// it keeps the promise, so an early return can't leave a stream waiting for ever.
#[must_use = "dropping a promise signals its event"]
pub struct Promise(pub(super) Arc<Gate>);

/// A driver event that only the host signals.
#[derive(Debug)]
pub(super) struct Gate {
    owned: Owned,
    context: Context,
    session: Arc<Session>,
    latch: Arc<Latch>,
}

impl Promise {
    pub(super) fn new(context: &Context) -> Result<Self> {
        block_on(|pace| async move {
            let call = context.scope.call(pace);
            let (owned, ()) = call
                .create(
                    |id| Request::CreateGate {
                        id,
                        context: context.scope.id,
                    },
                    done,
                )
                .await?;
            let latch = call.session.health.latch()?;
            context.scope.closed_gates.fetch_add(1, Ordering::AcqRel);
            Ok(Self(Arc::new(Gate {
                owned,
                context: context.clone(),
                session: call.session,
                latch,
            })))
        })
    }

    /// Signals the event.
    #[doc(alias = "zeEventHostSignal")]
    pub fn signal(self) {}
}

impl Drop for Promise {
    fn drop(&mut self) {
        let gate = &self.0;
        // If this fails, so do the waits for the work behind the gate.
        let _ = gate.session.post(&Command::OpenGate(gate.owned.id()));
        gate.context
            .scope
            .closed_gates
            .fetch_sub(1, Ordering::AcqRel);
        gate.latch.open();
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").finish_non_exhaustive()
    }
}

impl Gate {
    /// The gate, in the session of `call`, unless it is open.
    pub(super) fn pending(&self, call: &Call<'_>) -> Result<Option<Id>> {
        call.check()?;
        Ok((!self.is_open()?).then(|| self.owned.id()))
    }

    pub(super) fn is_open(&self) -> Result<bool> {
        // The latch opens at a failure too.
        let open = self.latch.is_open();
        self.session.check().map(|()| open)
    }

    pub(super) async fn opened(&self) -> Result<()> {
        self.latch.opened().await;
        self.session.check()
    }
}
