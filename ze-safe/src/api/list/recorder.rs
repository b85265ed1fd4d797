//! Recording a command list.

use std::mem;
use std::sync::Arc;

use bytemuck::Pod;

use super::CommandList;
use super::contents::{StepResources, Steps};
use crate::api::buffer::{AsView, View};
use crate::api::launch::{LaunchChecker, LaunchRecording};
use crate::api::memory::Memory;
use crate::api::{
    Arguments, Buffer, Context, Grid, Kernel, PointerTable, Region, SharedBuffer, steps,
};
use crate::core::RecordedStep;
use crate::protocol::Step;
use crate::types::{Advice, Engine, Result, Span};

/// Records work for a [`CommandList`]. It comes from [`Context::recorder`].
///
/// It takes launches, writes, copies, fills, barriers and hints, with the same checks as a
/// [`Stream`](crate::Stream). Nothing runs until the list is submitted to a
/// [`Queue`](crate::Queue), which runs the steps in order. A function that takes an
/// [`Enqueue`](crate::Enqueue) works with both a stream and a recorder.
///
/// These operations of a stream can't be recorded:
///
/// | operation | use instead |
/// |---|---|
/// | a download | a recorded copy to a host buffer |
/// | signalling or waiting for an event | [`Queue::signal`](crate::Queue::signal) and [`Queue::wait`](crate::Queue::wait), between replays |
/// | a timed launch, a raw call, a checkpoint, or a write from a file or function | a stream |
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// let from = context.device_buffer::<u32>(4)?;
/// let to = context.device_buffer::<u32>(4)?;
///
/// let mut recorder = context.recorder();
/// recorder.fill(&from, 7)?;
/// recorder.copy(&from, &to)?;
/// let list = recorder.finish()?;
/// assert_eq!(stream.download(&to)?, [0; 4]); // Nothing has run yet.
///
/// context.queue()?.submit(&list)?;
/// assert_eq!(stream.download(&to)?, [7; 4]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Recorder {
    pub(super) context: Context,
    pub(super) engine: Engine,
    pub(super) steps: Steps,
    launches: LaunchRecording,
}

impl Recorder {
    pub(crate) fn new(context: &Context, engine: Engine) -> Self {
        let context = context.clone();
        Self {
            context,
            engine,
            steps: Steps::default(),
            launches: LaunchRecording::default(),
        }
    }

    /// Returns the recorder's context, set to the device that it records for.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Returns the number of steps so far, which is the index that the next will have in
    /// [`CommandList::update`]. Each call that succeeds records one step, even if it has nothing to
    /// do. Within an update, the count starts at zero, wherever the replaced range starts.
    pub fn step_count(&self) -> usize {
        self.steps.recorded.len()
    }

    /// Records a [launch](crate::Stream::launch), with the values that its arguments have now.
    pub fn launch<'a>(
        &mut self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        self.push_launch(kernel, grid.into(), None, arguments)
    }

    /// Records an [indirect launch](crate::Stream::launch_indirect). Each replay reads the counts
    /// again.
    pub fn launch_indirect<'a>(
        &mut self,
        kernel: &Kernel,
        counts: &Buffer<u32, impl Memory>,
        group: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        self.push_launch(kernel, group.into(), Some(counts.view()), arguments)
    }

    fn push_launch<'a>(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        counts: Option<&View>,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        let mut checker = LaunchChecker::new(&self.context, self.engine, kernel);
        checker.recording = Some(&mut self.launches);
        let step = checker.add(arguments).and_then(|()| {
            let launch = checker.checked_launch_with_extras(grid, counts)?;
            Ok(launch.map(|(launch, extras)| Step::launch(launch, extras).into_owned()))
        });
        drop(checker);
        let mut buffers = mem::take(&mut self.launches.buffers);
        let tables = mem::take(&mut self.launches.tables);
        let Some(step) = step? else {
            return self.push(None, []);
        };
        buffers.extend(counts.cloned());
        let targets = tables.iter().map(|it| self.targets_of(it)).collect();
        let kernel = Some(kernel.clone());
        self.steps.push(
            RecordedStep {
                step,
                tables: targets,
            },
            StepResources {
                kernel,
                _buffers: buffers,
                _tables: tables,
            },
        );
        Ok(())
    }

    /// Returns the spans of a table's targets, which all the table's launches share.
    fn targets_of(&mut self, table: &PointerTable) -> Arc<[Span]> {
        let entry = self.launches.checked_tables.entry(table.identity());
        let spans = || table.targets.iter().filter_map(View::span).collect();
        Arc::clone(&entry.or_insert_with(|| (table.clone(), spans())).1)
    }

    /// Records a [write](crate::Stream::write) of the values that `data` has now. The list keeps
    /// them, so they are limited to 1 MiB. For more, or for values that change between replays,
    /// record a copy from a host buffer.
    pub fn write<T: Pod>(&mut self, buffer: &Buffer<T, impl Memory>, data: &[T]) -> Result<()> {
        let step = steps::recorded_write(&self.context, buffer, data)?;
        self.push(step, [buffer.view()])
    }

    /// Records a [copy](crate::Stream::copy).
    pub fn copy<T: Pod>(
        &mut self,
        from: &Buffer<T, impl Memory>,
        to: &Buffer<T, impl Memory>,
    ) -> Result<()> {
        let step = steps::copy(&self.context, from, to)?;
        self.push(step, [from.view(), to.view()])
    }

    /// Records a [copy of a region](crate::Stream::copy_region).
    pub fn copy_region<T: Pod, const N: usize>(
        &mut self,
        from: Region<'_, T, N>,
        to: Region<'_, T, N>,
        extent: [usize; N],
    ) -> Result<()> {
        let step = steps::copy_region(&self.context, &from, &to, extent)?;
        self.push(step, [from.view(), to.view()])
    }

    /// Records a [fill](crate::Stream::fill).
    pub fn fill<T: Pod>(&mut self, buffer: &Buffer<T, impl Memory>, value: T) -> Result<()> {
        let step = steps::fill(&self.context, buffer, &value)?;
        self.push(step, [buffer.view()])
    }

    /// Records a [barrier](crate::Stream::barrier).
    pub fn barrier(&mut self) -> Result<()> {
        self.push(Some(Step::Barrier), [])
    }

    /// Records a [prefetch](crate::Stream::prefetch).
    pub fn prefetch<T>(&mut self, buffer: &SharedBuffer<T>) -> Result<()> {
        let step = steps::prefetch(&self.context, buffer)?;
        self.push(step, [buffer.view()])
    }

    /// Records [advice](crate::Stream::advise).
    pub fn advise<T>(&mut self, buffer: &SharedBuffer<T>, advice: Advice) -> Result<()> {
        let step = steps::advise(&self.context, buffer, advice)?;
        self.push(step, [buffer.view()])
    }

    /// Ends the recording, and has the driver build the command list.
    #[doc(alias = "zeCommandListClose")]
    pub fn finish(self) -> Result<CommandList> {
        CommandList::new(self.context, self.engine, self.steps)
    }

    /// Adds a step that launches no kernel. An operation with nothing to do becomes a barrier, so that
    /// a step's index doesn't depend on the lengths of earlier buffers.
    fn push<'a>(
        &mut self,
        step: Option<Step<'_>>,
        buffers: impl IntoIterator<Item = &'a View>,
    ) -> Result<()> {
        let step = step.map_or(Step::Barrier, Step::into_owned);
        let _buffers = buffers.into_iter().cloned().collect();
        self.steps.push(
            RecordedStep {
                step,
                tables: Vec::new(),
            },
            StepResources {
                _buffers,
                ..Default::default()
            },
        );
        Ok(())
    }
}

#[cfg(all(test, feature = "cpu"))]
mod tests {
    use super::*;
    use crate::api::Runtime;
    use crate::api::buffer::AnyBuffer;
    use crate::toolchain::Spirv;
    use crate::types::DriverChoice;

    #[test]
    #[allow(unsafe_code, reason = "in this process, a kernel has to be trusted")]
    fn targets_of_a_table_are_recorded_once() -> Result<()> {
        let runtime = Runtime::builder().driver(DriverChoice::Cpu).load()?;
        let context = runtime.default_device()?.context()?;
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/api/launch.spv");
        // SAFETY: the launches have one work item for each pointer of the table.
        let spirv = unsafe { Spirv::parse(&std::fs::read(path).unwrap())?.trusted() };
        let add = context.module(&spirv)?.kernel("add_through_table")?;
        let (stream, buffer) = (context.stream()?, context.host_buffer::<u32>(100)?);
        let rows = Result::<Vec<_>>::from_iter((0..100).map(|at| buffer.slice(at..=at)))?;
        let table =
            stream.pointer_table(&Vec::from_iter(rows.iter().map(|it| it as &dyn AnyBuffer)))?;
        rows.iter()
            .try_for_each(|row| row.write().map(|mut it| it[0] = 5))?;

        let mut recorder = context.recorder();
        // Launches that are not recorded don't count as the table's first use.
        assert!(recorder.launch(&add, 100, (&table, 1f32)).is_err());
        recorder.launch(&add, 0, (&table, 1u32))?;
        (0..10).try_for_each(|_| recorder.launch(&add, 100, (&table, 1u32)))?;
        let mut accesses = 0;
        for recorded in &recorder.steps.recorded {
            recorded.step.for_each_access(|_| accesses += 1);
        }
        assert_eq!(accesses, 101 + 9 * 2);
        context.queue()?.submit(&recorder.finish()?)?;
        assert_eq!(*buffer.read()?, [15; 100]);
        Ok(())
    }
}
