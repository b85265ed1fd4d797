//! Work that is recorded once and replayed often.

mod fence;
mod queue;
mod recorder;

use std::fmt;
use std::sync::Arc;

pub use fence::Fence;
pub use queue::Queue;
pub use recorder::Recorder;

use crate::api::buffer::View;
use crate::api::{Context, Module};
use crate::core::{DroppedResource, RecordedList};
use crate::types::Id;

/// Recorded work, which a [`Queue`] replays at the cost of one submission.
///
/// It keeps its buffers and kernels alive. Each replay sees the buffers' contents of the time, and
/// is ordered and checked against other work and guards as any submission is.
#[derive(Clone)]
#[doc(alias = "ze_command_list_handle_t", alias = "CudaGraph")]
pub struct CommandList(Arc<Inner>);

struct Inner {
    context: Context,
    id: Id,
    recorded: Arc<RecordedList>,
    modules: Vec<Module>,
    _buffers: Vec<View>,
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
