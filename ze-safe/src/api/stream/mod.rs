//! Streams, which run work in the order in which it is submitted.
//!
//! This file has launches, copies between buffers, and synchronisation. [`transfer`] has uploads
//! and downloads, [`saved`] has the contents that a recovery restores, and [`raw`] has the user's
//! own driver calls.

mod raw;
mod saved;
mod transfer;

use std::fmt;
use std::hint::cold_path;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use crate::api::buffer::{AsView, View};
use crate::api::launch::LaunchChecker;
use crate::api::memory::Memory;
use crate::api::{Arguments, Buffer, Context, Event, Grid, Kernel, Region, SharedBuffer, steps};
use crate::core::{Accesses, SubmitKind, TimelineHandle, block_on_timeout};
use crate::protocol::{Launch, Op, Step, TimelineKind, WaitMode};
use crate::types::{Advice, Engine, Result};

/// Runs work in the order in which it is submitted, asynchronously to the host.
///
/// Work on different streams may run concurrently, though Intel's driver puts the streams of one engine
/// on one hardware queue. If two streams use a buffer and either writes it, the work that was submitted
/// later waits for the earlier work.
///
/// # Failures
/// A call that is rejected, for example because of a wrong argument, has no effect. Work that fails
/// in the driver may not be reported until the next call that waits. Until
/// [`clear_error`](Self::clear_error), the stream then skips new work, and each call that waits for
/// its results returns that failure. A call that only submits work, such as a launch, may still
/// return `Ok`, and always does with a worker.
///
/// Reading a buffer that the failed work should have written also
/// returns the failure, until that buffer is overwritten. After a large write that failed midway, it
/// may return [`Error::ContentsLost`](crate::Error::ContentsLost) instead.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// # // SAFETY: every launch in this example stays within its buffers.
/// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
/// # let saxpy = context.module(&spirv)?.kernel("saxpy")?;
/// let stream = context.stream()?;
/// let x = stream.upload(&[1.0f32, 2.0, 3.0])?;
/// let y = context.device_buffer::<f32>(3)?;
///
/// // These two calls only submit work. The download waits for it.
/// stream.fill(&y, 10.0)?;
/// stream.launch(&saxpy, 3, (2.0f32, &x, &y, 3u32))?; // y += 2 * x
/// assert_eq!(stream.download(&y)?, [12.0, 14.0, 16.0]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ze_command_list_handle_t", alias = "immediate command list")]
pub struct Stream {
    pub(crate) timeline: Arc<TimelineHandle>,
    context: Context,
}

impl Stream {
    pub(crate) fn new(context: &Context, engine: Engine) -> Result<Self> {
        let (shared, device) = (&context.shared, context.device.id);
        Ok(Self {
            timeline: TimelineHandle::new(shared, device, engine, TimelineKind::Stream)?,
            context: context.clone(),
        })
    }

    /// Returns the stream's context. Buffers and other objects that you create through this handle
    /// are on the stream's device, even if the context [has several](Context::on).
    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Sets the name that crash reports and profiles use for this stream. A service can use it to
    /// find out which request caused a crash.
    pub fn set_label(&self, label: impl Into<String>) {
        self.timeline.set_label(label.into());
    }

    /// Launches a kernel on exactly the work items of `grid`.
    ///
    /// The arguments are a tuple, or a list of [`Arg`](crate::Arg)s built at run time. They are
    /// checked against the kernel's signature, and copied before this returns.
    ///
    /// # Errors
    /// [`Error::Argument`](crate::Error::Argument) if the number of arguments is wrong, or one has
    /// the wrong kind or size. [`Error::Invalid`](crate::Error::Invalid) if the device can't run
    /// groups of the given size or number. [`Error::Borrowed`](crate::Error::Borrowed) if a guard
    /// conflicts with the launch, and [`Error::ContentsLost`](crate::Error::ContentsLost) if the
    /// launch would read lost bytes.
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
        let mut checker = LaunchChecker::new(self.context(), self.timeline.engine, kernel);
        checker.add(arguments)?;
        let grid = grid.into();
        if grid.has_offset() {
            cold_path();
            return self.submit_indirect_or_offset(kernel, &checker, grid, None);
        }
        match checker.checked_launch(grid)? {
            Some(launch) => self.submit_launch(kernel, &launch),
            // The grid is empty, so there is nothing to launch.
            None => self.submit(None),
        }
    }

    /// Like [`launch`](Self::launch), but returns an event whose [`elapsed`](Event::elapsed) is the
    /// kernel's running time on the device.
    pub fn launch_timed<'a>(
        &self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<Event> {
        let mut checker = LaunchChecker::new(self.context(), self.timeline.engine, kernel);
        checker.add(arguments)?;
        let launch = checker.checked_launch_with_extras(grid.into(), None)?;
        Event::timed(&self.timeline, kernel.module(), launch)
    }

    /// Launches a kernel on a number of groups that the device reads from a buffer, so that earlier
    /// work can decide it with no wait on the host.
    ///
    /// `counts` has three elements, which are the numbers of groups in x, y and z. If any is zero,
    /// nothing runs. `group` is the size of one group, such as `64` or `[8, 8]`, and may have an
    /// [offset](Grid::with_offset). The launch is ordered and checked as a read of `counts`.
    ///
    /// The host never sees the counts, which has three consequences:
    /// - **They are not checked.** Keep them within the device's
    ///   [limit](crate::info::ComputeProperties::max_group_count), and keep the global ids under
    ///   2³². Counts that are too large are like any other out-of-bounds kernel: in a worker they
    ///   can fault or hang the device, and in this process they break the safety contract of
    ///   [`Spirv::trusted`](crate::Spirv::trusted).
    /// - [`Overwrite`](crate::Overwrite) has no effect, since a count may be zero, and the kernel
    ///   then writes nothing. A new buffer is still zeroed, and lost contents are still an error.
    /// - Under i915's time limit, the launch is always assumed to be slow, so it stays on the host
    ///   until the engine's earlier work has finished, and the device gets only one such launch at
    ///   a time.
    ///
    /// # Errors
    /// As for [`launch`](Self::launch), and [`Error::Invalid`](crate::Error::Invalid) unless `counts`
    /// has exactly three elements.
    ///
    /// # Examples
    /// ```
    /// # #[cfg(feature = "cpu")] {
    /// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
    /// # let context = runtime.default_device()?.context()?;
    /// # let stream = context.stream()?;
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/api/launch.spv");
    /// # let bytes = std::fs::read(path).unwrap();
    /// # // SAFETY: every launch in this example stays within its buffers.
    /// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
    /// # let add = context.module(&spirv)?.kernel("add")?;
    /// let (counts, data) = (stream.upload(&[0u32, 1, 1])?, context.device_buffer::<u32>(6)?);
    /// stream.launch(&add, 1, (&counts, 2u32))?; // A kernel asks for two groups.
    /// stream.launch_indirect(&add, &counts, 2, (&data, 7u32))?;
    /// assert_eq!(stream.download(&data)?, [7, 7, 7, 7, 0, 0]);
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    #[doc(alias = "zeCommandListAppendLaunchKernelIndirect")]
    pub fn launch_indirect<'a>(
        &self,
        kernel: &Kernel,
        counts: &Buffer<u32, impl Memory>,
        group: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        let mut checker = LaunchChecker::new(self.context(), self.timeline.engine, kernel);
        checker.add(arguments)?;
        self.submit_indirect_or_offset(kernel, &checker, group.into(), Some(counts.view()))
    }

    /// An indirect launch on a [`Timed`](crate::typed::Timed) stream.
    pub(crate) fn launch_indirect_timed<'a>(
        &self,
        kernel: &Kernel,
        counts: &Buffer<u32, impl Memory>,
        group: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<Event> {
        let mut checker = LaunchChecker::new(self.context(), self.timeline.engine, kernel);
        checker.add(arguments)?;
        let launch = checker.checked_launch_with_extras(group.into(), Some(counts.view()))?;
        Event::timed(&self.timeline, kernel.module(), launch)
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

    /// Copies a rectangle or box of `extent` elements between buffers that are viewed as arrays of
    /// two or three dimensions. The range from the source's first element to its last must not
    /// overlap the same range of the destination.
    ///
    /// The copy doesn't touch the elements between the rows. The copy is accepted even if the
    /// contents of those elements have been lost. If they came from `write_file` or `write_with`, a
    /// recovery still restores them from there. A copy of more than 2²⁰ rows is an exception: it is
    /// tracked as if it also read and wrote the elements between the rows.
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

    /// Appends an execution and memory barrier. Launches, copies and fills never need one, because
    /// they are ordered automatically.
    #[doc(alias = "zeCommandListAppendBarrier")]
    pub fn barrier(&self) -> Result<()> {
        self.submit(Some(Step::Barrier))
    }

    /// Starts migrating a shared buffer to this stream's device.
    #[doc(alias = "zeCommandListAppendMemoryPrefetch")]
    pub fn prefetch<T>(&self, buffer: &SharedBuffer<T>) -> Result<()> {
        self.submit(steps::prefetch(self.context(), buffer)?)
    }

    /// Tells the driver how this stream's device uses shared memory.
    ///
    /// Setting [`Advice::ReadMostly`] clears [`Advice::PreferDevice`], and the other way round. If
    /// both were set, Intel's driver would let the host read stale data.
    #[doc(alias = "zeCommandListAppendMemAdvise")]
    pub fn advise<T>(&self, buffer: &SharedBuffer<T>, advice: Advice) -> Result<()> {
        self.submit(steps::advise(self.context(), buffer, advice)?)
    }

    /// Returns a new event that is signalled once the work submitted so far has finished.
    pub fn record(&self) -> Result<Event> {
        let event = self.context().event();
        self.signal(&event)?;
        Ok(event)
    }

    /// Signals `event` once the work submitted so far has finished. This replaces any earlier
    /// signal, but waits that have already been submitted still wait for the earlier one.
    #[doc(alias = "zeCommandListAppendSignalEvent")]
    pub fn signal(&self, event: &Event) -> Result<()> {
        event.submit_signal(&self.context, &self.timeline)
    }

    /// Makes the stream's later work wait until `event` is signalled. If the work that precedes the
    /// signal fails, this stream fails too.
    ///
    /// The host doesn't wait for the event. To block the calling thread, use [`Event::wait`] for an
    /// event, or [`synchronize`](Self::synchronize) for this stream's work.
    ///
    /// # Errors
    /// [`Error::Unsignalled`](crate::Error::Unsignalled) unless a signal has been submitted or
    /// [promised](Event::promise).
    #[doc(alias = "zeCommandListAppendWaitOnEvents")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        event.submit_wait(&self.context, &self.timeline)
    }

    /// Blocks until all the work submitted so far has finished.
    ///
    /// # Errors
    /// The [failure](Self#failures) of any of that work.
    #[doc(alias = "zeCommandListHostSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.timeline.synchronize_blocking()
    }

    /// [`synchronize`](Self::synchronize), with [`Error::Timeout`](crate::Error::Timeout) after
    /// `timeout`. The work keeps running.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.timeline.synchronize(wait_mode))
    }

    /// [`synchronize`](Self::synchronize) as a future. It waits for the work that was submitted
    /// before it is first polled.
    pub async fn synchronize_async(&self) -> Result<()> {
        self.timeline.synchronize(WaitMode::Async).await
    }

    /// Waits until there is room for more work.
    ///
    /// Submitting a launch, copy or fill blocks while the worker is far behind, or while the queue
    /// of work that is held on the host is full. A task that awaits this before each submission
    /// avoids both. A submission can still block its executor in three cases. Another thread may be
    /// using the same context. The work may first have to upload a large change that was made
    /// through [`Buffer::write`]. And the first time that a kernel gets a buffer of 4 GiB or more,
    /// or one above the device's `max_allocation`, its module may have to be built again with
    /// 64-bit addressing.
    pub async fn ready(&self) -> Result<()> {
        let call = self.timeline.begin_call(WaitMode::Async)?;
        call.session.wait_for_room().await;
        call.check()
    }

    /// Lets the stream run work again after a failure. Buffers and events that the failure affected
    /// still return it.
    ///
    /// A stream remembers its last 4096 cleared failures. Waiting for an event that is older than
    /// those may give [`Error::Invalid`](crate::Error::Invalid), because the stream can no longer
    /// tell whether its work failed.
    pub fn clear_error(&self) -> Result<()> {
        self.timeline.submit(Op::ClearError)
    }

    /// Submits a launch that is indirect or has a global offset.
    #[inline(never)]
    fn submit_indirect_or_offset(
        &self,
        kernel: &Kernel,
        checker: &LaunchChecker<'_>,
        grid: Grid,
        counts: Option<&View>,
    ) -> Result<()> {
        let Some((launch, extras)) = checker.checked_launch_with_extras(grid, counts)? else {
            // The grid is empty, so there is nothing to launch.
            return self.submit(None);
        };
        let kind = SubmitKind::Launch(launch.kernel());
        let (step, mut accesses) = (Step::launch(launch, extras), Accesses::new());
        step.for_each_access(|access| accesses.push(access));
        self.timeline.submit_blocking(
            kind,
            accesses.iter().copied(),
            |session| kernel.module().check_program_variables_not_lost(session),
            |session, point| session.post_work(point, Op::Step(step)).map(drop),
        )
    }

    /// The part of a launch that doesn't depend on the types of its arguments.
    fn submit_launch(&self, kernel: &Kernel, launch: &Launch<'_>) -> Result<()> {
        self.timeline.submit_blocking(
            SubmitKind::Launch(launch.kernel()),
            launch.arguments().accesses(),
            |session| kernel.module().check_program_variables_not_lost(session),
            #[inline(always)]
            |session, point| session.launch(point, launch),
        )
    }

    /// Submits a step. An operation on zero elements has no step, but still returns the error if
    /// the runtime has failed.
    #[inline]
    fn submit(&self, step: Option<Step<'_>>) -> Result<()> {
        match step {
            Some(step) => self.timeline.submit(Op::Step(step)),
            None => self.timeline.begin_call(WaitMode::Blocking(None))?.check(),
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
