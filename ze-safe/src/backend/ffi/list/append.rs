//! Appends waits, copies, fills, hints and raw calls to a command list.
//!
//! Each method checks the sizes and alignments that the driver requires. That the memory and the
//! events stay alive is guaranteed by the code that created the list: see [`CommandList`].

use std::ffi::c_void;
use std::ptr;

use ze_sys::*;

use super::{CommandList, NO_EVENTS};
use crate::backend::ffi::{Event, MemoryRange};
use crate::protocol::{Pitch, RawFunction};
use crate::types::raw::RawCall;
use crate::types::{Advice, Error, Result};

impl CommandList {
    /// Makes later commands wait until `event` is signalled.
    pub(crate) fn wait_for(&mut self, event: &Event) -> Result<()> {
        let (list, mut event) = (self.begin_command()?, event.handle.0);
        let driver = &self.context.driver;
        // SAFETY: the array holds one event.
        unsafe { call!(driver, zeCommandListAppendWaitOnEvents(list, 1, &mut event)) }.check()
    }

    /// Makes an immediate list run a recorded one, and then signal `event`.
    ///
    /// # Safety
    /// The recorded list is closed, is for this list's device and engine, and isn't running. It is
    /// neither reset nor destroyed until it has finished.
    pub(crate) unsafe fn run_list(&mut self, recorded: &Self, event: &Event) -> Result<()> {
        let (list, mut recorded) = (self.begin_command()?, recorded.handle.0);
        let event = self.signal_handle(Some(event));
        // SAFETY: the array holds one list, whose state the caller guarantees, and the array of
        // events to wait for is empty.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListImmediateAppendCommandListsExp(
                    list,
                    1,
                    &mut recorded,
                    event,
                    0,
                    NO_EVENTS
                )
            )
        }
        .check()
    }

    /// Copies as many bytes as the shorter of the two ranges has, and then signals `event`.
    pub(crate) fn copy(
        &mut self,
        from: MemoryRange,
        to: MemoryRange,
        event: Option<&Event>,
    ) -> Result<()> {
        if event.is_some() && self.is_timing() {
            // A command can signal only one event, and a profiled copy has to signal the profiler's
            // timestamp event. So a barrier after the copy signals `event`.
            return self.copy(from, to, None).and_then(|()| self.barrier(event));
        }
        let len = from.len.min(to.len);
        require(
            len > 0 && !from.part(0, len).overlaps(to.part(0, len)),
            "copy",
        )?;
        let (list, len) = (self.begin_command()?, len as usize);
        let event = match event {
            Some(_) => self.signal_handle(event),
            None => self.timing_handle(),
        };
        // SAFETY: `len` is not zero, both ranges have that many bytes, and those bytes don't
        // overlap.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendMemoryCopy(list, to.start, from.start, len, event, 0, NO_EVENTS)
            )
        }
        .check()
    }

    /// Copies a 2D or 3D box from the start of one range to the start of the other. On a copy
    /// engine, each range has to start less than 4 GiB into its allocation.
    pub(crate) fn copy_box(
        &mut self,
        (from, from_pitch): (MemoryRange, Pitch),
        (to, to_pitch): (MemoryRange, Pitch),
        [width, height, depth]: [u32; 3],
    ) -> Result<()> {
        let size = [width, height, depth];
        let (from_len, to_len) = (from_pitch.span_len(size), to_pitch.span_len(size));
        let is_disjoint = !from.part(0, from_len).overlaps(to.part(0, to_len));
        let is_addressable = !self.copies_only() || from.offset.max(to.offset) <= u32::MAX.into();
        let fits = from_len <= from.len && to_len <= to.len && !size.contains(&0);
        require(fits && is_disjoint && is_addressable, "region copy")?;
        // Before release 23.17, Intel's driver ignores a pointer's offset in its allocation on a
        // copy engine. Later releases add that offset to the box's origin. Doing the same here, and
        // passing the allocation's base, works with both.
        let locate = |range: MemoryRange| {
            let origin = if self.copies_only() { range.offset } else { 0 };
            let extent = ze_copy_region_t {
                originX: origin as u32,
                width,
                height,
                depth,
                ..Default::default()
            };
            (range.start.wrapping_byte_sub(origin as usize), extent)
        };
        let ((from, from_extent), (to, to_extent)) = (locate(from), locate(to));
        let (list, event) = (self.begin_command()?, self.timing_handle());
        // SAFETY: the box is not empty and fits in both ranges, and its source and destination
        // don't overlap.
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
                    event,
                    0,
                    NO_EVENTS,
                )
            )
        }
        .check()
    }

    /// Fills a range. The pattern's length has to be a power of two that divides both the range's
    /// address and its length.
    pub(crate) fn fill(&mut self, to: MemoryRange, pattern: &[u8]) -> Result<()> {
        let width = pattern.len() as u64;
        let is_aligned = width.is_power_of_two() && (to.address() | to.len).is_multiple_of(width);
        require(
            to.len > 0 && is_aligned && width <= self.max_fill_pattern(),
            "fill",
        )?;
        let (list, len) = (self.begin_command()?, to.len as usize);
        let (pattern, size) = (pattern.as_ptr().cast(), pattern.len());
        let event = self.timing_handle();
        // SAFETY: the range has `len` bytes, and the driver copies the pattern during the call.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendMemoryFill(
                    list, to.start, pattern, size, len, event, 0, NO_EVENTS
                )
            )
        }
        .check()
    }

    pub(crate) fn prefetch(&mut self, MemoryRange { start, len, .. }: MemoryRange) -> Result<()> {
        let (list, len) = (self.begin_command()?, len as usize);
        let driver = &self.context.driver;
        // SAFETY: a `MemoryRange` lies within one allocation, which the list's user keeps alive.
        unsafe { call!(driver, zeCommandListAppendMemoryPrefetch(list, start, len)) }.check()
    }

    pub(crate) fn advise(&mut self, range: MemoryRange, advice: Advice) -> Result<()> {
        // These two hints exclude each other. With both set, Intel's driver stops migrating the
        // memory, and the host and the device each see a separate copy.
        match advice {
            Advice::ReadMostly(true) => self.advise(range, Advice::PreferDevice(false))?,
            Advice::PreferDevice(true) => self.advise(range, Advice::ReadMostly(false))?,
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
        let list = self.begin_command()?;
        let (device, len) = (self.device.handle.0, range.len as usize);
        // SAFETY: a `MemoryRange` lies within one allocation, which the list's user keeps alive.
        unsafe {
            call!(
                self.context.driver,
                zeCommandListAppendMemAdvise(list, device, range.start, len, advice)
            )
        }
        .check()
    }

    /// Calls the user's function, which may append to the list, and returns its output.
    pub(crate) fn run_raw(
        &mut self,
        function: RawFunction,
        buffers: &[Option<MemoryRange>],
        data: &[u8],
    ) -> Result<Vec<u8>> {
        let pointer = |it: &Option<MemoryRange>| it.map_or(ptr::null_mut(), MemoryRange::pointer);
        let buffers: Vec<*mut c_void> = buffers.iter().map(pointer).collect();
        self.time_raw_commands()?;
        let call = RawCall {
            list: self.begin_command()?,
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

/// Rejects a command whose behaviour would be undefined. Reaching this error means that there is a
/// bug in a higher layer.
fn require(is_well_formed: bool, command: &str) -> Result<()> {
    let malformed = || {
        Error::bug(format!(
            "a malformed {command} was about to reach the driver"
        ))
    };
    is_well_formed.then_some(()).ok_or_else(malformed)
}
