//! `zeCommandQueue*` and `zeFence*`.

use ze_sys::*;

use super::objects;
use crate::abi::pointer::{Const, Mut};
use crate::abi::structure::check_range;
use crate::device::QueueGroup;
use crate::error::{Result, require};
use crate::objects::{Fence, HasHandle, Queue};
use crate::work::Context;

/// What a queue and an immediate list take from their descriptor.
pub(super) struct Options {
    pub group: QueueGroup,
    pub is_synchronous: bool,
    pub in_order: bool,
}

impl Options {
    pub fn read(desc: Const<ze_command_queue_desc_t>) -> Result<Self> {
        let desc = desc.descriptor()?;
        check_range("the flags", desc.flags, 0x7)?;
        check_range("the mode", desc.mode.0, 2)?;
        check_range("the priority", desc.priority.0, 2)?;
        require!(
            desc.index < QueueGroup::QUEUES,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the queue group has no queue with index {}",
            desc.index
        );
        Ok(Self {
            group: QueueGroup::get(desc.ordinal)?,
            is_synchronous: desc.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
            in_order: desc.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0,
        })
    }
}

pub fn create(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: Const<ze_command_queue_desc_t>,
    out: Mut<ze_command_queue_handle_t>,
) -> Result {
    let context = Context::get(context)?;
    let device = context.device(device)?;
    let options = Options::read(desc)?;
    out.write_with(|| {
        Ok(Queue::new(context, device, options.group, options.is_synchronous)?.register())
    })
}

pub fn execute(
    queue: ze_command_queue_handle_t,
    count: u32,
    lists: Mut<ze_command_list_handle_t>,
    fence: ze_fence_handle_t,
) -> Result {
    let queue = Queue::get(queue)?;
    // SAFETY: `count` is the length of `lists`.
    let lists = unsafe { objects(count, lists) }?;
    let fence = (!fence.is_null()).then(|| Fence::get(fence)).transpose()?;
    queue.execute(&lists, fence.as_deref())
}

pub fn synchronize(queue: ze_command_queue_handle_t, timeout: u64) -> Result {
    Queue::get(queue)?.executor.synchronize(timeout)
}

pub fn create_fence(
    queue: ze_command_queue_handle_t,
    desc: Const<ze_fence_desc_t>,
    out: Mut<ze_fence_handle_t>,
) -> Result {
    let queue = Queue::get(queue)?;
    let flags = desc.descriptor()?.flags;
    check_range("the flags", flags, ZE_FENCE_FLAG_SIGNALED)?;
    out.write_with(|| Ok(Fence::new(queue, flags == ZE_FENCE_FLAG_SIGNALED).register()))
}

pub fn wait_for_fence(fence: ze_fence_handle_t, timeout: u64) -> Result {
    let fence = Fence::get(fence)?;
    fence.queue.executor.output.flush_after(fence.wait(timeout))
}

pub fn query_fence(fence: ze_fence_handle_t) -> Result {
    Fence::get(fence)?.wait(0)
}

pub fn reset_fence(fence: ze_fence_handle_t) -> Result {
    let fence = Fence::get(fence)?;
    fence.queue.context.scheduler.reset(&fence.signal)
}
