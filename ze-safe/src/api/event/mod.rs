//! Events: points in a stream's work that the host and other streams can wait for.
//!
//! An [`Event`] doesn't correspond to one driver event. Each signal binds it to a new point, and a
//! wait uses the point that the event is bound to when the wait begins. So resetting or signalling
//! an event never affects a wait in flight, whereas in the C API that is a race.

mod pool;
mod promise;
mod signal;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use pool::EventPool;
pub use promise::Promise;
use promise::PromisedSignal;
pub(crate) use signal::SubmittedSignal;

use crate::api::{Context, Module};
use crate::core::{
    IdGuard, PROMISE_LIMIT, Session, SubmitKind, TimelineHandle, block_on, block_on_timeout,
};
use crate::protocol::{Launch, LaunchExtras, Op, WaitMode, request};

use crate::types::{Error, Result};

/// A synchronisation object that a stream or the host signals, and that streams and the host can
/// wait for.
///
/// Work that shares a buffer is ordered automatically. Events are for timing kernels, for ordering
/// work that has no buffer in common, and for following a stream's progress from the host.
/// [`Event::wait`] blocks the host, and [`Stream::wait`](crate::Stream::wait) delays a stream.
///
/// A signal has to be submitted or [promised](Self::promise) before anything waits for it.
/// Otherwise the wait gives [`Error::Unsignalled`] at once, so two streams can never deadlock by
/// waiting for each other.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// let buffer = context.device_buffer::<u32>(1024)?;
/// stream.fill(&buffer, 7)?;
/// let filled = stream.record()?;
///
/// let other = context.stream()?;
/// other.wait(&filled)?; // Returns at once. Later work on `other` runs after the fill.
/// filled.wait()?; // Blocks this thread until the fill has finished.
/// assert!(filled.is_done()?);
///
/// filled.reset();
/// assert!(!filled.is_done()?);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ze_event_handle_t")]
pub struct Event(Arc<Inner>);

struct Inner {
    context: Context,
    state: Mutex<EventState>,
    /// Counts the event as in use, if it came from an [`EventPool`].
    _token: Option<Arc<()>>,
}

/// The signal that an event is bound to.
#[derive(Clone, Debug)]
enum EventState {
    Unsignalled,
    /// The host has signalled it.
    Signalled,
    /// The host has promised to signal it.
    Promised(PromisedSignal),
    /// A stream or queue signals it on reaching a point.
    Submitted(Arc<SubmittedSignal>, Timing),
}

/// Where [`Event::elapsed`] gets its result from.
#[derive(Clone, Debug)]
enum Timing {
    /// The signal is not that of a timed launch.
    Untimed,
    /// A timed launch with an empty grid, which takes no time.
    Empty,
    /// The backend's timer for a launch. It belongs to the same session as the signal.
    Timer(Arc<IdGuard>),
}

impl Event {
    pub(crate) fn new(context: &Context, token: Option<Arc<()>>) -> Self {
        Self(Arc::new(Inner {
            context: context.clone(),
            state: Mutex::new(EventState::Unsignalled),
            _token: token,
        }))
    }

    /// Signals the event from the host. This replaces any earlier signal.
    #[doc(alias = "zeEventHostSignal")]
    pub fn signal(&self) {
        self.set(EventState::Signalled);
    }

    /// Promises to signal the event from the host, so that streams and other threads can start
    /// waiting for it now.
    ///
    /// Work that waits for the promise is held on the host until the signal is given, so other
    /// streams keep running. Submitting a launch, copy or fill never blocks because of the promise.
    /// Uploads block once the stream holds 12 to 24 MiB of them.
    ///
    /// If the promise blocks a wait on the host for 30 seconds, that wait gives
    /// [`Error::Unsignalled`]. Waits for the same work that start within a second of each other
    /// give it together. The promise and the held work remain valid.
    pub fn promise(&self) -> Result<Promise> {
        let promise = Promise::new(&self.0.context)?;
        self.set(EventState::Promised(promise.0.clone()));
        Ok(promise)
    }

    /// Makes the event unsignalled. Waits that have already been submitted still wait for the
    /// earlier signal.
    #[doc(alias = "zeEventHostReset", alias = "zeCommandListAppendEventReset")]
    pub fn reset(&self) {
        self.set(EventState::Unsignalled);
    }

    /// Returns whether the event has been signalled, without waiting for it.
    ///
    /// # Errors
    /// The failure of the work that precedes the signal.
    #[doc(alias = "zeEventQueryStatus")]
    pub fn is_done(&self) -> Result<bool> {
        self.0.context.device.runtime().health()?;
        match self.state() {
            EventState::Unsignalled => Ok(false),
            EventState::Signalled => Ok(true),
            EventState::Promised(signal) => signal.is_done(),
            EventState::Submitted(signal, _) => signal.is_done(),
        }
    }

    /// Blocks the calling thread until the event is signalled.
    ///
    /// To make a stream wait while the host continues, use [`Stream::wait`](crate::Stream::wait)
    /// instead.
    ///
    /// # Errors
    /// The failure of the work that precedes the signal. [`Error::Unsignalled`] if no signal has
    /// been submitted or promised, or if a [promise](Self::promise) blocks the wait for 30 seconds.
    #[doc(alias = "zeEventHostSynchronize")]
    pub fn wait(&self) -> Result<()> {
        match self.state() {
            state @ EventState::Promised(_) => {
                block_on_timeout(PROMISE_LIMIT, |wait_mode| self.wait_for(state, wait_mode))
                    .map_err(|error| match error {
                        Error::Timeout => Error::Unsignalled,
                        error => error,
                    })
            }
            state => block_on(|wait_mode| self.wait_for(state, wait_mode)),
        }
    }

    /// [`wait`](Self::wait), with [`Error::Timeout`] after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.wait_for(self.state(), wait_mode))
    }

    /// [`wait`](Self::wait) as a future. If the signal is promised, this waits with no time limit.
    pub async fn wait_async(&self) -> Result<()> {
        self.wait_for(self.state(), WaitMode::Async).await
    }

    /// Waits for a [timed launch](crate::Stream::launch_timed), and returns how long its kernel ran.
    ///
    /// The result is right if the device's timestamp counter wraps at most once during the kernel.
    /// On an Arc A770 the counter has 32 bits, so a kernel that runs for more than a few minutes
    /// can't be timed.
    #[doc(alias = "zeEventQueryKernelTimestamp")]
    pub fn elapsed(&self) -> Result<Duration> {
        block_on(|wait_mode| self.elapsed_impl(wait_mode))
    }

    /// [`elapsed`](Self::elapsed), with [`Error::Timeout`] after `timeout`.
    pub fn elapsed_timeout(&self, timeout: Duration) -> Result<Duration> {
        block_on_timeout(timeout, |wait_mode| self.elapsed_impl(wait_mode))
    }

    /// [`elapsed`](Self::elapsed) as a future.
    pub async fn elapsed_async(&self) -> Result<Duration> {
        self.elapsed_impl(WaitMode::Async).await
    }

    async fn elapsed_impl(&self, wait_mode: WaitMode) -> Result<Duration> {
        let (signal, timer) = match self.state() {
            EventState::Submitted(signal, Timing::Timer(timer)) => (signal, timer),
            EventState::Submitted(signal, Timing::Empty) => {
                return signal.wait(wait_mode).await.map(|()| Duration::ZERO);
            }
            _ => {
                return Err(Error::invalid(
                    "the event has no timestamps",
                    "only an event from `Stream::launch_timed` has timestamps",
                ));
            }
        };
        signal.wait(wait_mode).await?;
        let session = self.0.context.session();
        signal.health.check_as_seen_from(&session.health)?;
        session
            .request(request::ReadTimer { timer: timer.id() }, wait_mode)
            .await
    }

    /// Submits a timed launch, and returns its event. `launch` is `None` for an empty grid.
    pub(crate) fn timed(
        timeline: &Arc<TimelineHandle>,
        module: &Module,
        launch: Option<(Launch<'_>, Option<Box<LaunchExtras>>)>,
    ) -> Result<Self> {
        let event = module.context().event();
        block_on(|wait_mode| async move {
            let call = timeline.begin_call(wait_mode)?;
            let kind = launch
                .as_ref()
                .map_or(SubmitKind::Plain, |it| SubmitKind::Launch(it.0.kernel()));
            let (op, timing) = match launch {
                None => (Op::Mark, Timing::Empty),
                Some((launch, extras)) => {
                    module.check_program_variables_not_lost(&call.session)?;
                    let mut timer = call.reserve_id();
                    // If the launch fails, the backend may never create the timer. Destroying it is
                    // still correct, because a backend ignores the destruction of such a timer.
                    timer.mark_created();
                    let op = Op::Timed {
                        launch,
                        extras,
                        timer: timer.id(),
                    };
                    (op, Timing::Timer(Arc::new(timer)))
                }
            };
            let point = call.submit(timeline.id, kind, op).await?;
            if let Timing::Timer(timer) = &timing {
                let timer = Arc::clone(timer);
                call.session.after_release([point], || drop(timer));
            }
            let signal = SubmittedSignal::new(timeline, &call.session, point);
            event.set(EventState::Submitted(Arc::new(signal), timing));
            Ok(event)
        })
    }

    /// Makes a timeline signal the event once the work submitted so far has finished.
    pub(crate) fn submit_signal(
        &self,
        context: &Context,
        timeline: &Arc<TimelineHandle>,
    ) -> Result<()> {
        context.check_owns(&self.0.context, "event")?;
        block_on(|wait_mode| async move {
            let call = timeline.begin_call(wait_mode)?;
            // Even if posting the marker fails, its point exists. The event is bound to that point,
            // so that waiting for the event returns the failure.
            let mark = |session: &Session, point| Ok((point, session.post_work(point, Op::Mark)));
            let (point, posted) = call
                .submit_with(timeline.id, SubmitKind::Plain, &[], mark)
                .await?;
            let signal = SubmittedSignal::new(timeline, &call.session, point);
            self.set(EventState::Submitted(Arc::new(signal), Timing::Untimed));
            call.mark_reported_if_fatal(posted.map(drop))
        })
    }

    /// Makes a timeline's later work wait until the event is signalled.
    pub(crate) fn submit_wait(&self, context: &Context, timeline: &TimelineHandle) -> Result<()> {
        context.check_owns(&self.0.context, "event")?;
        // This clone keeps the signalling timeline alive until the wait has been submitted.
        let state = &self.state();
        block_on(|wait_mode| async move {
            let call = timeline.begin_call(wait_mode)?;
            match state {
                EventState::Unsignalled => Err(Error::Unsignalled),
                EventState::Promised(signal)
                    if !call.check().and_then(|()| signal.is_done())? =>
                {
                    // Create the internal stream now. A later launch may need it to zero or upload
                    // its buffers, and must not block under the context's lock to create it.
                    call.internal_stream(timeline.device).await?;
                    let wait =
                        |session: &Session, point| session.await_promise(point, &signal.state);
                    call.submit_with(timeline.id, SubmitKind::Plain, &[], wait)
                        .await
                }
                EventState::Submitted(signal, _) if let Some(point) = signal.pending(&call)? => {
                    timeline.submit_wait(&call, point).await
                }
                _ => call.check(),
            }
        })
    }

    async fn wait_for(&self, state: EventState, wait_mode: WaitMode) -> Result<()> {
        self.0.context.device.runtime().health()?;
        match state {
            EventState::Unsignalled => Err(Error::Unsignalled),
            EventState::Signalled => Ok(()),
            EventState::Promised(signal) => signal.wait().await,
            EventState::Submitted(signal, _) => signal.wait(wait_mode).await,
        }
    }

    fn state(&self) -> EventState {
        self.0.state.lock().clone()
    }

    fn set(&self, state: EventState) {
        let _earlier = std::mem::replace(&mut *self.0.state.lock(), state);
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.state() {
            EventState::Unsignalled => "unsignalled",
            EventState::Signalled => "signalled",
            EventState::Promised(_) => "promised",
            EventState::Submitted(..) => "submitted",
        };
        f.debug_struct("Event")
            .field("state", &format_args!("{state}"))
            .finish_non_exhaustive()
    }
}
