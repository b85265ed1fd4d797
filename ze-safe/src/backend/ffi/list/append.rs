//! The commands that a list takes.

use std::ffi::c_void;
use std::ptr;

use ze_sys::*;

use super::{CommandList, NO_EVENT, NO_EVENTS};
use crate::backend::ffi::{Event, MemoryRange};
use crate::protocol::{Pitch, RawFunction};
use crate::types::raw::RawCall;
use crate::types::{Advice, Error, Result};

impl CommandList {
    /// Holds later commands until `event` is signalled.
    pub(crate) fn wait_for(&mut self, event: &Event) -> Result<()> {
        let (list, mut event) = (self.next()?, event.handle.0);
        let driver = &self.context.driver;
        // SAFETY: the array holds one event.
        unsafe { call!(driver, zeCommandListAppendWaitOnEvents(list, 1, &mut event)) }.ok()
    }

    /// Copies as much as both regions have.
    pub(crate) fn copy(&mut self, from: MemoryRange, to: MemoryRange) -> Result<()> {
        let len = from.len.min(to.len);
        require(
            len > 0 && !from.part(0, len).overlaps(to.part(0, len)),
            "copy",
        )?;
        let (list, len) = (self.next()?, len as usize);
        // SAFETY: both regions have `len` bytes, which is not zero, and those don't overlap.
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

    /// Copies a box that starts where each region starts. On a copy engine, each region has to start
    /// less than 4 GiB into its allocation.
    pub(crate) fn copy_box(
        &mut self,
        (from, from_pitch): (MemoryRange, Pitch),
        (to, to_pitch): (MemoryRange, Pitch),
        [width, height, depth]: [u32; 3],
    ) -> Result<()> {
        let size = [width, height, depth];
        let (from_len, to_len) = (from_pitch.span_len(size), to_pitch.span_len(size));
        let is_apart = !from.part(0, from_len).overlaps(to.part(0, to_len));
        let is_near = !self.copies_only() || from.offset.max(to.offset) <= u32::MAX.into();
        let fits = from_len <= from.len && to_len <= to.len && !size.contains(&0);
        require(fits && is_apart && is_near, "region copy")?;
        // Before release 23.17, Intel's copy engine ignores how far a pointer is into its allocation.
        // Later ones add that distance to the origin, as is done here.
        let locate = |region: MemoryRange| {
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
        // SAFETY: the box is not empty, lies in both regions, and doesn't overlap itself.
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
    pub(crate) fn fill(&mut self, to: MemoryRange, pattern: &[u8]) -> Result<()> {
        let width = pattern.len() as u64;
        let is_aligned = width.is_power_of_two() && (to.address() | to.len).is_multiple_of(width);
        require(
            to.len > 0 && is_aligned && width <= self.max_fill_pattern(),
            "fill",
        )?;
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

    pub(crate) fn prefetch(&mut self, MemoryRange { start, len, .. }: MemoryRange) -> Result<()> {
        let (list, len) = (self.next()?, len as usize);
        let driver = &self.context.driver;
        // SAFETY: a region lies in an allocation.
        unsafe { call!(driver, zeCommandListAppendMemoryPrefetch(list, start, len)) }.ok()
    }

    pub(crate) fn advise(&mut self, region: MemoryRange, advice: Advice) -> Result<()> {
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

    /// Calls the user's function, which may append to the list.
    pub(crate) fn run_raw(
        &mut self,
        function: RawFunction,
        buffers: &[Option<MemoryRange>],
        data: &[u8],
    ) -> Result<()> {
        let pointer = |it: &Option<MemoryRange>| it.map_or(ptr::null_mut(), MemoryRange::pointer);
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
        function.call(&call).map_err(|detail| Error::Driver {
            call: "a raw function".to_owned(),
            code: ZE_RESULT_ERROR_UNKNOWN.0,
            detail,
        })
    }
}

/// Refuses a command that would be undefined. The layers above never make one.
fn require(is_well_formed: bool, command: &str) -> Result<()> {
    let malformed = || {
        Error::bug(format!(
            "a malformed {command} was about to reach the driver"
        ))
    };
    is_well_formed.then_some(()).ok_or_else(malformed)
}
