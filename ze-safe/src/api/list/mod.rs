//! Command lists: work that is recorded once and replayed many times.
//!
//! A [`Recorder`] collects the steps, and makes a [`CommandList`] of them. A [`Queue`] replays the
//! list, and returns a [`Fence`] for each replay.

mod contents;
mod fence;
mod queue;
mod recorder;
mod update;

use std::fmt;
use std::sync::Arc;

use contents::{StepResources, Steps, kernels_of};
pub use fence::Fence;
pub use queue::Queue;
pub use recorder::Recorder;

use crate::api::{Context, Module};
use crate::core::{DroppedResource, RecordedList, block_on};
use crate::types::{Engine, Id, Result};

/// Work from a [`Recorder`], which a [`Queue`] replays at the cost of one submission.
///
/// A list keeps its buffers and kernels alive. Each replay uses the contents that the buffers have
/// when it runs. Like any other submission, it is ordered after other work on those buffers, and
/// checked against the host's guards. To change the arguments or grids between replays, use
/// [`update`](Self::update).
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
/// let x = stream.upload(&[1.0f32; 4])?;
/// let y = context.device_buffer::<f32>(4)?;
/// let mut recorder = context.recorder();
/// recorder.launch(&saxpy, 4, (2.0f32, &x, &y, 4u32))?; // y += 2 * x
/// let list = recorder.finish()?;
///
/// let queue = context.queue()?;
/// queue.submit(&list)?;
/// stream.fill(&x, 10.0)?; // The second replay reads the new contents.
/// queue.submit(&list)?;
/// assert_eq!(stream.download(&y)?, [22.0; 4]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ze_command_list_handle_t", alias = "CudaGraph")]
pub struct CommandList(Arc<Inner>);

/// One version of a list. An update replaces it with another.
struct Inner {
    context: Context,
    id: Id,
    recorded: Arc<RecordedList>,
    modules: Vec<Module>,
    resources: Vec<Arc<StepResources>>,
}

impl CommandList {
    fn new(context: Context, engine: Engine, steps: Steps) -> Result<Self> {
        let (kernels, modules) = kernels_of(&steps.resources);
        let recorded = Arc::new(RecordedList::new(
            context.device.id,
            engine,
            steps.recorded,
            kernels,
        ));
        let (shared, list) = (&context.shared, &recorded);
        let id =
            block_on(
                |wait_mode| async move { shared.begin_call(wait_mode).create_list(list).await },
            )?;
        Ok(Self(Arc::new(Inner {
            context,
            id,
            recorded,
            modules,
            resources: steps.resources,
        })))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.context
            .shared
            .discard(DroppedResource::Object(self.id));
    }
}

impl fmt::Debug for CommandList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandList")
            .field("steps", &self.0.recorded.steps.len())
            .finish_non_exhaustive()
    }
}
