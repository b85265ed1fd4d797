//! Changing the steps of a command list.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use super::contents::kernels_of;
use super::{CommandList, Inner, Recorder};
use crate::core::block_on;
use crate::types::{Error, Result};

impl CommandList {
    /// Replaces a range of the list's steps with those that `record` records. They are checked like
    /// any others, and later replays use them.
    ///
    /// To change one launch, pass `index..=index`, with its index from [`Recorder::step_count`]. To
    /// change many, pass `..` and record everything again: the library finds what differs. If the
    /// number of steps changes, so do the indices of the later ones.
    ///
    /// - Replays that have been submitted keep the old steps, even if they have not started.
    /// - The clones of this handle keep them too, and from now on count as a separate list.
    /// - The list stops keeping alive the buffers and kernels that only the old steps used.
    /// - A recovery restores the list with its new steps.
    ///
    /// # Cost
    /// Each call takes time in proportion to the length of the whole list, so change many steps in
    /// one call. It needs no reply from the device or a worker, and blocks only where a launch would,
    /// when too much work is waiting to be passed on.
    ///
    /// The driver gets the changes with the next replay. If only the scalars, buffers, grids or offsets
    /// of launches differ, and the driver has mutable command lists for those, the list is patched in
    /// place from its second update on. Otherwise the driver records the whole list again, with the
    /// same result. It also does so if the context has freed memory or a module since the last replay.
    ///
    /// # Errors
    /// The error that `record` returns, [`Error::Invalid`] if the list has no such range, or the
    /// runtime's failure. The list is then unchanged. If the driver refuses a new step, the replay
    /// fails.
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
    /// let (x, y) = (context.device_buffer::<f32>(4)?, context.device_buffer::<f32>(4)?);
    /// let mut recorder = context.recorder();
    /// recorder.fill(&x, 1.0)?;
    /// let index = recorder.step_count();
    /// recorder.launch(&saxpy, 4, (2.0f32, &x, &y, 4u32))?; // y += 2 * x
    /// let (mut list, queue) = (recorder.finish()?, context.queue()?);
    /// queue.submit(&list)?;
    ///
    /// list.update(index..=index, |new| new.launch(&saxpy, 2, (10.0f32, &x, &y, 2u32)))?;
    /// queue.submit(&list)?;
    /// assert_eq!(stream.download(&y)?, [12.0, 12.0, 2.0, 2.0]);
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    #[doc(
        alias = "zeCommandListUpdateMutableCommandsExp",
        alias = "cuGraphExecUpdate",
        alias = "cuGraphExecKernelNodeSetParams"
    )]
    pub fn update(
        &mut self,
        steps: impl RangeBounds<usize>,
        record: impl FnOnce(&mut Recorder) -> Result<()>,
    ) -> Result<()> {
        let replaced = self.0.check_range(steps.start_bound(), steps.end_bound())?;
        let mut recorder = Recorder::new(&self.0.context, self.0.recorded.engine);
        record(&mut recorder)?;
        self.0 = Arc::new(self.0.derive(replaced, &recorder)?);
        Ok(())
    }
}

impl Inner {
    fn check_range(&self, start: Bound<&usize>, end: Bound<&usize>) -> Result<Range<usize>> {
        let len = self.resources.len();
        let start = match start {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match end {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            return Err(Error::invalid(
                format!("can't update steps {start}..{end} of a list of {len} steps"),
                "take a step's index from `Recorder::step_count` before recording it",
            ));
        }
        Ok(start..end)
    }

    /// Creates the list that has the recorder's steps in place of those in `replaced`.
    fn derive(&self, replaced: Range<usize>, recorder: &Recorder) -> Result<Self> {
        if !recorder.context.is_same(&self.context) || recorder.engine != self.recorded.engine {
            return Err(Error::invalid(
                "the steps of an update were recorded for another context, device or engine",
                "use the recorder that `update` provides",
            ));
        }
        let (old, new) = (&self.resources, &recorder.steps);
        let resources = [&old[..replaced.start], &new.resources, &old[replaced.end..]].concat();
        let (kernels, modules) = kernels_of(&resources);
        let recorded = Arc::new(
            self.recorded
                .with_steps(replaced.clone(), &new.recorded, kernels),
        );
        let (shared, list) = (&self.context.shared, &recorded);
        let id = block_on(|wait_mode| async move {
            let call = shared.begin_call(wait_mode);
            call.derive_list(self.id, replaced, list).await
        })?;
        Ok(Self {
            context: self.context.clone(),
            id,
            recorded,
            modules,
            resources,
        })
    }
}
