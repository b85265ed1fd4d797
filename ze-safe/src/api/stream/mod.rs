//! Work that runs in the order in which it is given.

mod raw;
mod saved;
mod transfer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use crate::api::buffer::Viewed;
use crate::api::launch::Checked;
use crate::api::memory::Memory;
use crate::api::{Arguments, Buffer, Context, Event, Grid, Kernel, Region, SharedBuffer, steps};
use crate::core::{SubmitKind, TimelineHandle, block_on, block_on_timeout};
use crate::protocol::{Launch, Op, Step, TimelineKind, WaitMode};
use crate::types::{Advice, Engine, Result, Span};

/// Runs work in the order in which it is given, without making the host wait.
///
/// Work on different streams runs side by side, except where it shares a buffer and one side
/// writes: the later then waits for the earlier.
///
/// # Failures
/// A call that is refused, for a wrong argument say, does nothing. Work that the driver fails may
/// be reported only by the next call that waits. That failure sticks to the stream until
/// [`clear_error`](Self::clear_error), and to each buffer that the work should have written until
/// that is overwritten.
#[derive(Clone)]
#[doc(alias = "ze_command_list_handle_t", alias = "immediate command list")]
pub struct Stream {
    pub(crate) timeline: Arc<TimelineHandle>,
    context: Context,
}

impl Stream {
    pub(crate) fn new(context: &Context, engine: Engine) -> Result<Self> {
        let (shared, device) = (&context.shared, context.device.id);
        let timeline = block_on(|wait_mode| {
            TimelineHandle::new(shared, device, engine, TimelineKind::Stream, wait_mode)
        })?;
        Ok(Self {
            timeline: Arc::new(timeline),
            context: context.clone(),
        })
    }

    /// Its context, on its device.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Names the stream in crash reports, so that a service can find the request that kills it.
    pub fn set_label(&self, label: impl Into<String>) {
        self.timeline.set_label(label.into());
    }

    /// Launches a kernel on exactly the work items of `grid`.
    ///
    /// The arguments are a tuple, or a list of [`Arg`](crate::Arg)s built at run time. They are
    /// checked against the kernel's signature, and copied before this returns.
    ///
    /// # Errors
    /// [`Error::Argument`](crate::Error::Argument) for a wrong count, kind or size.
    #[doc(
        alias = "zeCommandListAppendLaunchKernel",
        alias = "zeKernelSetArgumentValue"
    )]
    #[inline]
    pub fn launch<'a>(
        &self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        let mut checked = Checked::new(self.context(), self.timeline.engine, kernel);
        checked.add(arguments)?;
        match checked.launch(grid.into())? {
            Some(launch) => self.submit_launch(kernel, &launch),
            None => self.submit(None),
        }
    }

    /// As [`launch`](Self::launch), and returns an event whose [`elapsed`](Event::elapsed) is the
    /// kernel's time on the device.
    pub fn launch_timed<'a>(
        &self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<Event> {
        let mut checked = Checked::new(self.context(), self.timeline.engine, kernel);
        checked.add(arguments)?;
        Event::timed(
            &self.timeline,
            kernel.module(),
            checked.launch(grid.into())?,
        )
    }

    /// Copies one buffer to another of the same length, which it must not overlap.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if the lengths differ or the two overlap.
    #[doc(alias = "zeCommandListAppendMemoryCopy")]
    pub fn copy<T: Pod>(
        &self,
        from: &Buffer<T, impl Memory>,
        to: &Buffer<T, impl Memory>,
    ) -> Result<()> {
        self.submit(steps::copy(self.context(), from, to)?)
    }

    /// Copies a rectangle or box of `extent` elements between buffers that are seen as arrays of
    /// two or three dimensions. From its first element to its last, the source must not overlap the
    /// destination.
    #[doc(alias = "zeCommandListAppendMemoryCopyRegion")]
    pub fn copy_region<T: Pod, const N: usize>(
        &self,
        from: Region<'_, T, N>,
        to: Region<'_, T, N>,
        extent: [usize; N],
    ) -> Result<()> {
        self.submit(steps::copy_region(self.context(), &from, &to, extent)?)
    }

    /// Sets every element to `value`.
    #[doc(alias = "zeCommandListAppendMemoryFill")]
    pub fn fill<T: Pod>(&self, buffer: &Buffer<T, impl Memory>, value: T) -> Result<()> {
        self.submit(steps::fill(self.context(), buffer, &value)?)
    }

    /// Appends an execution and memory barrier. Tracked work never needs one.
    #[doc(alias = "zeCommandListAppendBarrier")]
    pub fn barrier(&self) -> Result<()> {
        self.submit(Some(Step::Barrier))
    }

    /// Starts moving shared memory to this stream's device.
    #[doc(alias = "zeCommandListAppendMemoryPrefetch")]
    pub fn prefetch<T>(&self, buffer: &SharedBuffer<T>) -> Result<()> {
        self.hint(buffer, Op::Prefetch)
    }

    /// Tells the driver how this stream's device uses shared memory.
    ///
    /// Setting [`Advice::ReadMostly`] clears [`Advice::PreferDevice`], and the other way round. With
    /// both, Intel's driver would show the host stale data.
    #[doc(alias = "zeCommandListAppendMemAdvise")]
    pub fn advise<T>(&self, buffer: &SharedBuffer<T>, advice: Advice) -> Result<()> {
        self.hint(buffer, |span| Op::Advise(span, advice))
    }

    /// Returns an event that is signalled when the work so far has finished.
    pub fn record(&self) -> Result<Event> {
        let event = self.context().event();
        self.signal(&event)?;
        Ok(event)
    }

    /// Has `event` signalled when the work so far has finished, in place of any earlier signal.
    /// Waits that have been submitted keep the signal that they saw.
    #[doc(alias = "zeCommandListAppendSignalEvent")]
    pub fn signal(&self, event: &Event) -> Result<()> {
        event.signal_from(&self.context, &self.timeline)
    }

    /// Holds later work until `event` is signalled, and fails it if the work behind the event fails.
    ///
    /// # Errors
    /// [`Error::Unsignalled`](crate::Error::Unsignalled) unless a signal has been submitted or
    /// [promised](Event::promise).
    #[doc(alias = "zeCommandListAppendWaitOnEvents")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        event.hold(&self.context, &self.timeline)
    }

    /// Waits for all the work so far.
    ///
    /// # Errors
    /// The [failure](Self#failures) of any of it.
    #[doc(alias = "zeCommandListHostSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.timeline.synchronize_blocking()
    }

    /// [`synchronize`](Self::synchronize), with [`Error::Timeout`](crate::Error::Timeout) after
    /// `timeout`. The work goes on.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.timeline.synchronize(wait_mode))
    }

    /// [`synchronize`](Self::synchronize) as a future, for the work submitted when it is first polled.
    pub async fn synchronize_async(&self) -> Result<()> {
        self.timeline.synchronize(WaitMode::Async).await
    }

    /// Waits until a worker has room for more work.
    ///
    /// A launch, copy or fill blocks only while the worker is far behind. A task that awaits this
    /// before each one never blocks its executor.
    pub async fn ready(&self) -> Result<()> {
        let call = self.timeline.call(WaitMode::Async)?;
        call.session.wait_for_room().await;
        call.check()
    }

    /// Lets the stream run work again after a failure. Buffers and events keep theirs.
    pub fn clear_error(&self) -> Result<()> {
        self.timeline.submit(Op::ClearError)
    }

    fn hint<T>(
        &self,
        buffer: &SharedBuffer<T>,
        op: impl FnOnce(Span) -> Op<'static>,
    ) -> Result<()> {
        match buffer.view().span_in(self.context())? {
            Some(span) => self.timeline.submit(op(span)),
            None => self.submit(None),
        }
    }

    /// The part of a launch that doesn't depend on the types of its arguments.
    fn submit_launch(&self, kernel: &Kernel, launch: &Launch<'_>) -> Result<()> {
        self.timeline.submit_with(
            SubmitKind::Launch(launch.kernel()),
            launch.arguments().accesses(),
            |session| kernel.module().check_state(session),
            #[inline(always)]
            |session, at| session.launch(at, launch),
        )
    }

    /// Submits a step. Empty work has none, but still reports a dead runtime.
    #[inline]
    fn submit(&self, step: Option<Step<'_>>) -> Result<()> {
        match step {
            Some(step) => self.timeline.submit(Op::Step(step)),
            None => self.timeline.call(WaitMode::Blocking(None))?.check(),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("context", self.context())
            .field("engine", &self.timeline.engine)
            .finish_non_exhaustive()
    }
}
