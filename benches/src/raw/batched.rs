//! Raw calls that are batched by hand: launches are recorded into two lists in turn, and each list
//! is submitted to a queue with a fence.

use std::ptr::null_mut;

use anyhow::{Result, ensure};
use ze_sys::*;

use super::{Raw, queue};

/// The launches in a list. Longer lists save no more time.
const LAUNCHES_PER_LIST: u32 = 256;

pub struct Batched {
    raw: Raw,
    queue: ze_command_queue_handle_t,
    /// Each list with its fence, which is signalled unless the list is running.
    lists: Vec<(ze_command_list_handle_t, ze_fence_handle_t)>,
}

impl Batched {
    pub fn new(raw: Raw) -> Result<Self> {
        let (api, context, device) = (&raw.api, raw.context, raw.device);
        let list = ze_command_list_desc_t {
            flags: ZE_COMMAND_LIST_FLAG_IN_ORDER,
            ..Default::default()
        };
        let fence = ze_fence_desc_t {
            flags: ZE_FENCE_FLAG_SIGNALED,
            ..Default::default()
        };
        // SAFETY: the handles are live, and the descriptors outlive their calls.
        unsafe {
            let queue = create!(api, zeCommandQueueCreate(context, device, &queue(0)));
            let mut lists = Vec::new();
            for _ in 0..2 {
                let list = create!(api, zeCommandListCreate(context, device, &list));
                lists.push((list, create!(api, zeFenceCreate(queue, &fence))));
            }
            Ok(Self { raw, queue, lists })
        }
    }

    /// Launches many times, and waits.
    pub fn run(&mut self, launches: u32) -> Result<()> {
        let starts = (0..launches).step_by(LAUNCHES_PER_LIST as usize);
        // SAFETY: a list is reset only after its fence has been signalled, and is closed before it runs.
        unsafe {
            for (start, &(mut list, fence)) in starts.zip(self.lists.iter().cycle()) {
                call!(self.raw.api, zeFenceHostSynchronize(fence, u64::MAX));
                call!(self.raw.api, zeFenceReset(fence));
                call!(self.raw.api, zeCommandListReset(list));
                for _ in 0..LAUNCHES_PER_LIST.min(launches - start) {
                    self.raw.append(list)?;
                }
                call!(self.raw.api, zeCommandListClose(list));
                call!(
                    self.raw.api,
                    zeCommandQueueExecuteCommandLists(self.queue, 1, &mut list, fence)
                );
            }
            call!(
                self.raw.api,
                zeCommandQueueSynchronize(self.queue, u64::MAX)
            );
        }
        Ok(())
    }
}

impl Drop for Batched {
    fn drop(&mut self) {
        let api = &self.raw.api;
        // SAFETY: the work has finished before its objects are destroyed, and children go first.
        unsafe {
            let _ = api.zeCommandQueueSynchronize(self.queue, u64::MAX);
            for &(list, fence) in &self.lists {
                let _ = (api.zeCommandListDestroy(list), api.zeFenceDestroy(fence));
            }
            let _ = api.zeCommandQueueDestroy(self.queue);
        }
    }
}
