//! Recording a command list.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytemuck::Pod;

use super::{CommandList, Inner};
use crate::api::buffer::{AsView, View};
use crate::api::launch::LaunchChecker;
use crate::api::memory::Memory;
use crate::api::{Arguments, Buffer, Context, Grid, Kernel, Module, Region, steps};
use crate::core::{RecordedList, TrackedObject, block_on, combined_accesses};
use crate::protocol::Step;
use crate::types::{Engine, Result};

/// Records work for a [`CommandList`]. It comes from [`Context::recorder`].
///
/// Its methods match those of [`Stream`](crate::Stream), and make the same checks. Nothing runs
/// until the list is submitted to a [`Queue`](crate::Queue), which runs the steps in order.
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
    context: Context,
    engine: Engine,
    steps: Vec<Step<'static>>,
    kernel_names: BTreeSet<String>,
    modules: Vec<Module>,
    buffers: Vec<View>,
}

impl Recorder {
    pub(crate) fn new(context: &Context, engine: Engine) -> Self {
        let context = context.clone();
        Self {
            context,
            engine,
            steps: Vec::new(),
            kernel_names: BTreeSet::new(),
            modules: Vec::new(),
            buffers: Vec::new(),
        }
    }

    /// Records a [launch](crate::Stream::launch), with the values that its arguments have now.
    pub fn launch<'a>(
        &mut self,
        kernel: &Kernel,
        grid: impl Into<Grid>,
        arguments: impl Arguments<'a>,
    ) -> Result<()> {
        let mut checker = LaunchChecker::new(&self.context, self.engine, kernel);
        checker.recorded_buffers = Some(Vec::new());
        checker.add(arguments)?;
        if let Some(launch) = checker.launch(grid.into())? {
            self.steps.push(Step::Launch(launch).into_owned());
            self.buffers
                .extend(checker.recorded_buffers.into_iter().flatten());
            self.kernel_names.insert(kernel.name().into());
            let module = kernel.module();
            if !self.modules.iter().any(|it| it.is_same(module)) {
                self.modules.push(module.clone());
            }
        }
        Ok(())
    }

    /// Records a [copy](crate::Stream::copy).
    pub fn copy<T: Pod>(
        &mut self,
        from: &Buffer<T, impl Memory>,
        to: &Buffer<T, impl Memory>,
    ) -> Result<()> {
        let step = steps::copy(&self.context, from, to)?;
        self.push(step, &[from.view(), to.view()])
    }

    /// Records a [copy of a region](crate::Stream::copy_region).
    pub fn copy_region<T: Pod, const N: usize>(
        &mut self,
        from: Region<'_, T, N>,
        to: Region<'_, T, N>,
        extent: [usize; N],
    ) -> Result<()> {
        let step = steps::copy_region(&self.context, &from, &to, extent)?;
        self.push(step, &[from.view(), to.view()])
    }

    /// Records a [fill](crate::Stream::fill).
    pub fn fill<T: Pod>(&mut self, buffer: &Buffer<T, impl Memory>, value: T) -> Result<()> {
        let step = steps::fill(&self.context, buffer, &value)?;
        self.push(step, &[buffer.view()])
    }

    /// Records a [barrier](crate::Stream::barrier).
    pub fn barrier(&mut self) -> Result<()> {
        self.push(Some(Step::Barrier), &[])
    }

    /// Ends the recording, and has the driver build the command list.
    #[doc(alias = "zeCommandListClose")]
    pub fn finish(self) -> Result<CommandList> {
        let context = self.context;
        let recorded = Arc::new(RecordedList {
            device: context.device.id,
            engine: self.engine,
            accesses: combined_accesses(&self.steps),
            steps: self.steps,
            kernel_names: self.kernel_names.into_iter().collect(),
        });
        let (shared, list) = (&context.shared, &recorded);
        let id = block_on(|wait_mode| async move {
            let call = shared.call(wait_mode);
            let (id_guard, ()) = call.create(|id| list.request(id, shared.id)).await?;
            call.session
                .health
                .journal
                .name_kernels(id_guard.id(), list.kernel_names.clone());
            let object = TrackedObject::List {
                list: Arc::clone(list),
                last_replay: None,
            };
            Ok(call.lock()?.adopt(id_guard, object))
        })?;
        Ok(CommandList(Arc::new(Inner {
            context,
            id,
            recorded,
            modules: self.modules,
            _buffers: self.buffers,
        })))
    }

    fn push(&mut self, step: Option<Step<'_>>, buffers: &[&View]) -> Result<()> {
        if let Some(step) = step {
            self.steps.push(step.into_owned());
            self.buffers.extend(buffers.iter().copied().cloned());
        }
        Ok(())
    }
}
