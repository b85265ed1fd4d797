//! Command lists, immediate and recorded, whose commands run in order on every driver.

use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr};

use ze_sys::*;

use super::{Context, Device, EngineGroup, Event, Handle, Kernel, Region, queue};
use crate::info::Advice;
use crate::raw::{RawCall, RawFn};
use crate::seam::{self, Pitch};
use crate::{Error, Result};

const NO_EVENT: ze_event_handle_t = ptr::null_mut();
const NO_EVENTS: *mut ze_event_handle_t = ptr::null_mut();

/// A command list. Where the driver has no in-order lists, a barrier goes between any two commands.
pub(in crate::native) struct CommandList {
    context: Arc<Context>,
    device: Arc<Device>,
    pub(super) handle: Handle<_ze_command_list_handle_t>,
    group: EngineGroup,
    in_order: bool,
    /// Whether the next command could overtake the last. The barrier goes in before that command,
    /// not after this one, so that a refused barrier leaves nothing unordered.
    needs_barrier: bool,
}

impl CommandList {
    /// A list that runs each command as it is appended.
    pub(in crate::native) fn immediate(
        context: &Arc<Context>,
        device: &Arc<Device>,
        group: EngineGroup,
    ) -> Result<Self> {
        let in_order = context.driver.has_in_order_lists();
        let desc = queue::describe(group, u32::from(in_order) * ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
        // SAFETY: the device has that group.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeCommandListCreateImmediate(context.handle.0, device.handle.0, &desc, out)
            )
        })?;
        Ok(Self::new(context, device, group, handle))
    }

    /// A list for a queue to run.
    pub(in crate::native) fn recorded(
        context: &Arc<Context>,
        device: &Arc<Device>,
        group: EngineGroup,
    ) -> Result<Self> {
        let in_order = context.driver.has_in_order_lists();
        let desc = ze_command_list_desc_t {
            commandQueueGroupOrdinal: group.ordinal,
            flags: u32::from(in_order) * ZE_COMMAND_LIST_FLAG_IN_ORDER,
            ..Default::default()
        };
        // SAFETY: the device has that group.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeCommandListCreate(context.handle.0, device.handle.0, &desc, out)
            )
        })?;
        Ok(Self::new(context, device, group, handle))
    }

    fn new(
        context: &Arc<Context>,
        device: &Arc<Device>,
        group: EngineGroup,
        handle: Handle<_ze_command_list_handle_t>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            device: Arc::clone(device),
            handle,
            group,
            in_order: context.driver.has_in_order_lists(),
            needs_barrier: false,
        }
    }

    /// The longest pattern that [`fill`](Self::fill) takes.
    pub(in crate::native) fn max_fill_pattern(&self) -> u64 {
        self.group.max_fill_pattern
    }

    /// Whether the driver has [`wait`](Self::wait).
    #[inline]
    pub(in crate::native) fn can_wait(&self) -> bool {
        self.in_order
    }

    /// Whether an immediate list finishes all its commands within `timeout`.
    #[inline]
    pub(in crate::native) fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let (driver, nanos) = (&self.context.driver, timeout.as_nanos() as u64);
        // SAFETY: the call takes no pointer.
        unsafe { call!(driver, zeCommandListHostSynchronize(self.handle.0, nanos)) }.ready()
    }

    /// Ends a recording, after a barrier that holds back whatever its queue runs next.
    pub(in crate::native) fn close(&mut self) -> Result<()> {
        self.barrier(None)?;
        // SAFETY: the call takes only a handle.
        unsafe { call!(self.context.driver, zeCommandListClose(self.handle.0)) }.ok()
    }

    /// Empties a recorded list that isn't running.
    pub(in crate::native) fn reset(&mut self) -> Result<()> {
        // SAFETY: the call takes only a handle.
        unsafe { call!(self.context.driver, zeCommandListReset(self.handle.0)) }.ok()
    }

    /// Appends a barrier, which signals `event` once all before it is done and visible to the host.
    pub(in crate::native) fn barrier(&mut self, event: Option<&Event>) -> Result<()> {
        let (driver, list) = (&self.context.driver, self.handle.0);
        let event = event.map_or(NO_EVENT, |event| event.handle.0);
        // SAFETY: the array of events is empty.
        unsafe {
            call!(
                driver,
                zeCommandListAppendBarrier(list, event, 0, NO_EVENTS)
            )
        }
        .ok()?;
        self.needs_barrier = false;
        Ok(())
    }

    /// Holds later commands until `event` is signalled.
    pub(in crate::native) fn wait_for(&mut self, event: &Event) -> Result<()> {
        let (list, mut event) = (self.next()?, event.handle.0);
        let driver = &self.context.driver;
        // SAFETY: the array holds one event.
        unsafe { call!(driver, zeCommandListAppendWaitOnEvents(list, 1, &mut event)) }.ok()
    }

    /// Launches a kernel whose arguments and group size are all set.
    #[inline]
    pub(in crate::native) fn launch(
        &mut self,
        kernel: &mut Kernel,
        [x, y, z]: [u32; 3],
        timer: Option<&Event>,
    ) -> Result<()> {
        let groups = ze_group_count_t {
            groupCountX: x,
            groupCountY: y,
            groupCountZ: z,
        };
        let (list, timer) = (self.next()?, timer.map_or(NO_EVENT, |it| it.handle.0));
        // SAFETY: the seam's caller vouches for what the kernel does with its arguments.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendLaunchKernel(
                    list,
                    kernel.handle.0,
                    &groups,
                    timer,
                    0,
                    NO_EVENTS
                )
            )
        }
        .ok()
    }

    /// Copies as much as both regions have. They are disjoint, and not empty.
    pub(in crate::native) fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        let (list, len) = (self.next()?, from.len.min(to.len) as usize);
        // SAFETY: both regions have `len` bytes.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendMemoryCopy(
                    list, to.start, from.start, len, NO_EVENT, 0, NO_EVENTS
                )
            )
        }
        .ok()
    }

    /// Copies a box that starts where each region starts, and ends inside it.
    pub(in crate::native) fn copy_box(
        &mut self,
        (from, from_pitch): (Region, Pitch),
        (to, to_pitch): (Region, Pitch),
        [width, height, depth]: [u32; 3],
    ) -> Result<()> {
        let extent = ze_copy_region_t {
            width,
            height,
            depth,
            ..Default::default()
        };
        let list = self.next()?;
        // SAFETY: the seam's caller vouches that the box lies in both regions.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendMemoryCopyRegion(
                    list,
                    to.start,
                    &extent,
                    to_pitch.row,
                    to_pitch.slice,
                    from.start,
                    &extent,
                    from_pitch.row,
                    from_pitch.slice,
                    NO_EVENT,
                    0,
                    NO_EVENTS,
                )
            )
        }
        .ok()
    }

    /// Fills a region whose address and length are multiples of the pattern's, a power of two.
    pub(in crate::native) fn fill(&mut self, to: Region, pattern: &[u8]) -> Result<()> {
        let (list, len) = (self.next()?, to.len as usize);
        let (pattern, size) = (pattern.as_ptr().cast(), pattern.len());
        // SAFETY: the region has `len` bytes, and the driver copies the pattern during the call.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendMemoryFill(
                    list, to.start, pattern, size, len, NO_EVENT, 0, NO_EVENTS
                )
            )
        }
        .ok()
    }

    pub(in crate::native) fn prefetch(&mut self, Region { start, len }: Region) -> Result<()> {
        let (list, len) = (self.next()?, len as usize);
        let driver = &self.context.driver;
        // SAFETY: a region lies in an allocation.
        unsafe { call!(driver, zeCommandListAppendMemoryPrefetch(list, start, len)) }.ok()
    }

    pub(in crate::native) fn advise(&mut self, region: Region, advice: Advice) -> Result<()> {
        let advice = match advice {
            Advice::ReadMostly(true) => ZE_MEMORY_ADVICE_SET_READ_MOSTLY,
            Advice::ReadMostly(false) => ZE_MEMORY_ADVICE_CLEAR_READ_MOSTLY,
            Advice::PreferDevice(true) => ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION,
            Advice::PreferDevice(false) => ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION,
            Advice::Cached(true) => ZE_MEMORY_ADVICE_BIAS_CACHED,
            Advice::Cached(false) => ZE_MEMORY_ADVICE_BIAS_UNCACHED,
        };
        let (list, device, len) = (self.next()?, self.device.handle.0, region.len as usize);
        // SAFETY: a region lies in an allocation.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendMemAdvise(list, device, region.start, len, advice)
            )
        }
        .ok()
    }

    /// Lends the list to the [`RawFn`] at a distance from the seam's anchor.
    pub(in crate::native) fn lend(
        &mut self,
        distance: i64,
        buffers: &[Option<Region>],
        data: &[u8],
    ) -> Result<()> {
        let pointer = |it: &Option<Region>| it.map_or(ptr::null_mut(), Region::pointer);
        let buffers: Vec<*mut c_void> = buffers.iter().map(pointer).collect();
        let call = RawCall {
            list: self.next()?,
            api: self.context.driver.api,
            driver: self.context.driver.handle.0,
            device: self.device.handle.0,
            context: self.context.handle.0,
            buffers: &buffers,
            data,
        };
        let address = seam::anchor().wrapping_add_signed(distance as isize);
        // SAFETY: the seam's caller vouches that a `RawFn` is there.
        let function: RawFn =
            unsafe { mem::transmute(ptr::with_exposed_provenance::<()>(address)) };
        // SAFETY: the user vouches for the function, and all that `call` names is live.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| unsafe { function(&call) }));
        let outcome = outcome.unwrap_or_else(|_| Err("it panicked".to_owned()));
        outcome.map_err(|detail| Error::Driver {
            call: "a raw function".to_owned(),
            code: ZE_RESULT_ERROR_UNKNOWN.0,
            detail,
        })
    }

    /// The handle, ready for a command that must follow all earlier ones.
    #[inline]
    fn next(&mut self) -> Result<ze_command_list_handle_t> {
        if self.needs_barrier {
            self.barrier(None)?;
        }
        self.needs_barrier = !self.in_order;
        Ok(self.handle.0)
    }
}

impl Drop for CommandList {
    fn drop(&mut self) {
        // SAFETY: a list is kept until its work has finished.
        unsafe {
            release!(self.context.driver, zeCommandListDestroy(self.handle.0), in self.context)
        };
    }
}
