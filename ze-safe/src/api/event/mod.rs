//! Events: points in a stream's work that others can wait for.
//!
//! An event is not one driver event. Each signal binds it to a fresh point, and a wait takes the
//! binding that it finds. So resetting or signalling an event can never disturb a wait in flight,
//! which in C is a race.

mod pool;
mod promise;
mod signal;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use pool::EventPool;
use promise::HostSignal;
pub use promise::Promise;
pub(crate) use signal::Signal;

use crate::api::{Context, Module};
use crate::core::{
    IdGuard, PROMISE_LIMIT, Session, SubmitKind, TimelineHandle, block_on, block_on_timeout,
};
use crate::protocol::{Launch, Op, WaitMode, request};
use crate::report::Health;
use crate::types::{Error, Result};

/// Something that a stream or the host signals, and that streams and the host wait for.
///
/// Buffers order the work that shares them by themselves, so events are for timing, for work with
/// no buffer in common, and for letting the host follow a stream's progress.
///
/// A signal has to be submitted or [promised](Self::promise) before its wait. Any other wait gives
/// [`Error::Unsignalled`] at once, so no two streams can wait for each other.
#[derive(Clone)]
#[doc(alias = "ze_event_handle_t")]
pub struct Event(Arc<Inner>);

struct Inner {
    context: Context,
    state: Mutex<State>,
    /// Its place in an [`EventPool`].
    _token: Option<Arc<()>>,
}

#[derive(Clone, Debug)]
enum State {
    Unsignalled,
    Signalled,
    Promised(HostSignal),
    Submitted(Arc<Signal>, Timing),
}

#[derive(Clone, Debug)]
enum Timing {
    Untimed,
    /// A timed launch with an empty grid.
    Empty,
    /// A timer, and the session that it exists in.
    Timer(Arc<IdGuard>, Arc<Health>),
}

impl Event {
    pub(crate) fn new(context: &Context, token: Option<Arc<()>>) -> Self {
        Self(Arc::new(Inner {
            context: context.clone(),
            state: Mutex::new(State::Unsignalled),
            _token: token,
        }))
    }

    /// Signals the event from the host, in place of any earlier signal.
    #[doc(alias = "zeEventHostSignal")]
    pub fn signal(&self) {
        self.set(State::Signalled);
    }

    /// Promises to signal the event from the host, so that streams and other threads can start
    /// waiting for it now.
    ///
    /// Work behind the promise stays on the host until the promise is kept, so other streams run on.
    /// Launches, copies and fills behind it never block. A stream holds up to 16 MiB of uploads, and
    /// further ones wait.
    ///
    /// A wait that a promise holds up for 30 seconds gives [`Error::Unsignalled`], and harms nothing.
    pub fn promise(&self) -> Result<Promise> {
        let promise = Promise::new(&self.0.context)?;
        self.set(State::Promised(promise.0.clone()));
        Ok(promise)
    }

    /// Makes the event unsignalled. Waits that have been submitted keep the signal that they saw.
    #[doc(alias = "zeEventHostReset", alias = "zeCommandListAppendEventReset")]
    pub fn reset(&self) {
        self.set(State::Unsignalled);
    }

    /// Whether it has been signalled.
    ///
    /// # Errors
    /// The failure of the work behind it.
    #[doc(alias = "zeEventQueryStatus")]
    pub fn is_done(&self) -> Result<bool> {
        self.0.context.device.runtime().health()?;
        match self.state() {
            State::Unsignalled => Ok(false),
            State::Signalled => Ok(true),
            State::Promised(signal) => signal.is_done(),
            State::Submitted(signal, _) => signal.is_done(),
        }
    }

    /// Waits until it is signalled.
    ///
    /// # Errors
    /// The failure of the work behind it, or [`Error::Unsignalled`].
    #[doc(alias = "zeEventHostSynchronize")]
    pub fn wait(&self) -> Result<()> {
        match self.state() {
            state @ State::Promised(_) => {
                block_on_timeout(PROMISE_LIMIT, |wait_mode| self.wait_for(state, wait_mode))
                    .map_err(|error| {
                        if matches!(error, Error::Timeout) {
                            Error::Unsignalled
                        } else {
                            error
                        }
                    })
            }
            state => block_on(|wait_mode| self.wait_for(state, wait_mode)),
        }
    }

    /// [`wait`](Self::wait), with [`Error::Timeout`] after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.wait_for(self.state(), wait_mode))
    }

    /// [`wait`](Self::wait) as a future. It waits for a promise as long as that takes.
    pub async fn wait_async(&self) -> Result<()> {
        self.wait_for(self.state(), WaitMode::Async).await
    }

    /// Waits for a [timed launch](crate::Stream::launch_timed), and returns how long its kernel ran.
    ///
    /// The device's counter may wrap once meanwhile. On an Arc A770 it has 32 bits, so a kernel of
    /// more than a few minutes can't be timed. To bound or await the wait, wait for the event first.
    #[doc(alias = "zeEventQueryKernelTimestamp")]
    pub fn elapsed(&self) -> Result<Duration> {
        let (signal, timer, health) = match self.state() {
            State::Submitted(signal, Timing::Timer(timer, health)) => (signal, timer, health),
            State::Submitted(_, Timing::Empty) => return self.wait().map(|()| Duration::ZERO),
            _ => {
                return Err(Error::invalid(
                    "the event has no timestamps",
                    "take it from `Stream::launch_timed`",
                ));
            }
        };
        signal.block()?;
        let session = self.0.context.shared.runtime.session();
        health.check()?;
        session.request_blocking(request::ReadTimer { timer: timer.id() })
    }

    /// Submits a launch, if there is one, and returns its event.
    pub(crate) fn timed(
        timeline: &Arc<TimelineHandle>,
        module: &Module,
        launch: Option<Launch<'_>>,
    ) -> Result<Self> {
        let event = module.context().event();
        block_on(|wait_mode| async move {
            let call = timeline.call(wait_mode)?;
            let kind = launch
                .as_ref()
                .map_or(SubmitKind::Plain, |it| SubmitKind::Launch(it.kernel()));
            let (op, timing) = match launch {
                None => (Op::Mark, Timing::Empty),
                Some(launch) => {
                    module.check_state(&call.session)?;
                    let mut timer = call.reserve_id();
                    // A backend takes no offence at destroying a timer that a failure kept it from making.
                    timer.mark_created();
                    (
                        Op::Timed {
                            launch,
                            timer: timer.id(),
                        },
                        Timing::Timer(Arc::new(timer), Arc::clone(&call.session.health)),
                    )
                }
            };
            let point = call.submit(timeline.id, kind, op).await?;
            if let Timing::Timer(timer, _) = &timing {
                let timer = Arc::clone(timer);
                call.session.after_release([point], || drop(timer));
            }
            event.set(State::Submitted(
                Arc::new(Signal::new(timeline, &call.session, point)),
                timing,
            ));
            Ok(event)
        })
    }

    /// Has a timeline signal the event after its work so far.
    pub(crate) fn signal_from(
        &self,
        context: &Context,
        timeline: &Arc<TimelineHandle>,
    ) -> Result<()> {
        context.check_owns(&self.0.context, "event")?;
        block_on(|wait_mode| async move {
            let call = timeline.call(wait_mode)?;
            // A mark that fails is still a point, and the event has to carry that failure.
            let mark = |session: &Session, at| Ok((at, session.post_work(at, Op::Mark)));
            let (point, posted) = call
                .submit_with(timeline.id, SubmitKind::Plain, &[], mark)
                .await?;
            self.set(State::Submitted(
                Arc::new(Signal::new(timeline, &call.session, point)),
                Timing::Untimed,
            ));
            call.note_reported(posted.map(drop))
        })
    }

    /// Holds a timeline's later work until the event is signalled.
    pub(crate) fn hold(&self, context: &Context, timeline: &TimelineHandle) -> Result<()> {
        context.check_owns(&self.0.context, "event")?;
        // This keeps the other timeline until the wait has been submitted.
        let state = &self.state();
        block_on(|wait_mode| async move {
            let call = timeline.call(wait_mode)?;
            match state {
                State::Unsignalled => Err(Error::Unsignalled),
                State::Promised(signal) if !call.check().and_then(|()| signal.is_done())? => {
                    let hold = |session: &Session, at| session.await_promise(at, &signal.state);
                    call.submit_with(timeline.id, SubmitKind::Plain, &[], hold)
                        .await
                }
                State::Submitted(signal, _) if let Some(point) = signal.pending(&call)? => {
                    let inherit_failure = true;
                    let op = Op::Await {
                        point,
                        inherit_failure,
                    };
                    call.submit(timeline.id, SubmitKind::Plain, op)
                        .await
                        .map(drop)
                }
                _ => call.check(),
            }
        })
    }

    async fn wait_for(&self, state: State, wait_mode: WaitMode) -> Result<()> {
        self.0.context.device.runtime().health()?;
        match state {
            State::Unsignalled => Err(Error::Unsignalled),
            State::Signalled => Ok(()),
            State::Promised(signal) => signal.wait().await,
            State::Submitted(signal, _) => signal.wait(wait_mode).await,
        }
    }

    fn state(&self) -> State {
        self.0.state.lock().clone()
    }

    fn set(&self, state: State) {
        let _earlier = std::mem::replace(&mut *self.0.state.lock(), state);
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.state() {
            State::Unsignalled => "unsignalled",
            State::Signalled => "signalled",
            State::Promised(_) => "promised",
            State::Submitted(..) => "submitted",
        };
        f.debug_struct("Event")
            .field("state", &format_args!("{state}"))
            .finish_non_exhaustive()
    }
}
