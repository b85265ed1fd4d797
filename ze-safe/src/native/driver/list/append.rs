//! The commands that a list takes.

use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::{mem, ptr};

use ze_sys::*;

use super::{CommandList, NO_EVENT, NO_EVENTS};
use crate::native::driver::{Event, Kernel, Region};
use crate::raw::{RawCall, RawFn};
use crate::seam::{self, Pitch};
use crate::{Advice, Error, Result};

impl CommandList {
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
        let list = self.next()?;
        let timer = timer.map_or(NO_EVENT, |it| it.signalled_by(&self.owner));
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

    /// Copies a box that starts where each region starts, and ends inside it. On a copy engine, each
    /// region starts less than 4 GiB into its allocation.
    pub(in crate::native) fn copy_box(
        &mut self,
        (from, from_pitch): (Region, Pitch),
        (to, to_pitch): (Region, Pitch),
        [width, height, depth]: [u32; 3],
    ) -> Result<()> {
        // Before release 23.17, Intel's copy engine ignores how far a pointer is into its allocation.
        // Later ones add that distance to the origin, as is done here.
        let locate = |region: Region| {
            let origin = if self.copies_only() { region.offset } else { 0 };
            let extent = ze_copy_region_t {
                originX: origin as u32,
                width,
                height,
                depth,
                ..Default::default()
            };
            (region.start.wrapping_byte_sub(origin as usize), extent)
        };
        let ((from, from_extent), (to, to_extent)) = (locate(from), locate(to));
        let list = self.next()?;
        // SAFETY: the seam's caller vouches that the box lies in both regions.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendMemoryCopyRegion(
                    list,
                    to,
                    &to_extent,
                    to_pitch.row,
                    to_pitch.slice,
                    from,
                    &from_extent,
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

    pub(in crate::native) fn prefetch(&mut self, Region { start, len, .. }: Region) -> Result<()> {
        let (list, len) = (self.next()?, len as usize);
        let driver = &self.context.driver;
        // SAFETY: a region lies in an allocation.
        unsafe { call!(driver, zeCommandListAppendMemoryPrefetch(list, start, len)) }.ok()
    }

    pub(in crate::native) fn advise(&mut self, region: Region, advice: Advice) -> Result<()> {
        // With both set, Intel's driver stops migrating, and the host and the device each see a copy.
        match advice {
            Advice::ReadMostly(true) => self.advise(region, Advice::PreferDevice(false))?,
            Advice::PreferDevice(true) => self.advise(region, Advice::ReadMostly(false))?,
            _ => {}
        }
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
}
