//! Appending copies, fills and hints about memory.
//!
//! As with Intel's driver, an empty copy or fill succeeds, and still waits for and signals its
//! events.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use ze_sys::*;

use super::append::Append;
use super::memory::allocation;
use crate::abi::pointer::{Const, Mut, Parameter};
use crate::abi::structure::check_range;
use crate::device::QueueGroup;
use crate::engine::MemoryKind;
use crate::error::{Result, require};
use crate::faults;
use crate::memory::{PitchedLayout, Span};
use crate::objects::{HasHandle, List};
use crate::settings::settings;
use crate::work::{Context, Operation};

type Handle = ze_command_list_handle_t;

pub fn copy(
    list: Handle,
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    let context = List::get(list)?.context.handle();
    copy_from_context(list, to, context, from, size, signal, count, waits)
}

pub fn copy_from_context(
    list: Handle,
    to: *mut c_void,
    source_context: ze_context_handle_t,
    from: *const c_void,
    size: usize,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    let source_context = Context::get(source_context)?;
    if size == 0 {
        return append.finish(Operation::Nothing);
    }
    // SAFETY: the application keeps both ranges valid until the command has run.
    let (to, from) = unsafe {
        let to = Span::new(&append.list.context.memory, to.expose_provenance(), size)?;
        let from = Span::new(&source_context.memory, from.expose_provenance(), size)?;
        (to, from)
    };
    require!(
        !to.overlaps(&from),
        ZE_RESULT_ERROR_OVERLAPPING_REGIONS,
        "the source and the destination overlap"
    );
    let is_on_device = |span: &Span| span.kind() == Some(MemoryKind::Device);
    if append.list.is_immediate() && is_on_device(&to) != is_on_device(&from) {
        faults::at_immediate_copy_between_host_and_device();
    }
    if settings().quirks.small_copies_block && is_copied_by_cpu(&append, &to, &from, size) {
        append.list.has_barrier.store(false, Relaxed);
        append.list.executor()?.wait(u64::MAX)?;
    }
    append.finish(Operation::Copy { to, from })
}

/// Whether Intel's driver would wait for the list, and then make this copy with the CPU.
fn is_copied_by_cpu(append: &Append, to: &Span, from: &Span, size: usize) -> bool {
    use MemoryKind::{Device, Host};

    let has_barrier = append.list.has_barrier.load(Relaxed);
    let largest = match (from.kind(), to.kind()) {
        (None, Some(Device)) => 4 << 20,
        (Some(Device), None) => 1 << 10,
        (Some(Host), Some(Device)) if !has_barrier => 50 << 10,
        (Some(Device), Some(Host)) if !has_barrier => 128,
        _ => 0,
    };
    append.list.is_in_order_immediate() && append.waits.is_empty() && size <= largest
}

pub fn copy_region(
    list: Handle,
    to: *mut c_void,
    to_region: Const<ze_copy_region_t>,
    to_pitch: u32,
    to_slice_pitch: u32,
    from: *const c_void,
    from_region: Const<ze_copy_region_t>,
    from_pitch: u32,
    from_slice_pitch: u32,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    let is_empty = |region: ze_copy_region_t| region.width == 0 || region.height == 0;
    if is_empty(to_region.read()?) && is_empty(from_region.read()?) {
        return append.finish(Operation::Nothing);
    }
    let memory = &append.list.context.memory;
    let side = |base: *const c_void, region: Const<_>, pitch, slice_pitch| {
        let base = base.expose_provenance();
        let layout = PitchedLayout::new(base, region.read()?, pitch, slice_pitch)?;
        // The range from the base pointer is checked too. Otherwise an origin beyond the end of an
        // allocation would be mistaken for ordinary host memory.
        // SAFETY: only the region is accessed, and the application keeps it valid until the command
        // has run.
        unsafe {
            Span::new(memory, base, layout.address - base + layout.extent)?;
            Result::Ok((Span::new(memory, layout.address, layout.extent)?, layout))
        }
    };
    let sides = |to, from| {
        let to = side(to, to_region, to_pitch, to_slice_pitch)?;
        Result::Ok((to, side(from, from_region, from_pitch, from_slice_pitch)?))
    };
    let bases = [to.cast_const(), from];
    let (mut to, mut from) = sides(bases[0], bases[1])?;
    require!(
        to.1.shape == from.1.shape,
        ZE_RESULT_ERROR_INVALID_SIZE,
        "the source region is {:?}, but the destination region is {:?}",
        from.1.shape,
        to.1.shape
    );
    require!(
        !(to.0.overlaps(&from.0) && to.1.overlaps(&from.1)),
        ZE_RESULT_ERROR_OVERLAPPING_REGIONS,
        "the source and the destination regions overlap"
    );
    if settings().quirks.region_copy_drops_offset && append.list.group == QueueGroup::Copy {
        let start_of_allocation = |base: *const c_void| {
            memory
                .find(base.addr())
                .map_or(base, |it| base.with_addr(it.address()))
        };
        (to, from) = sides(start_of_allocation(bases[0]), start_of_allocation(bases[1]))?;
    }
    append.finish(Operation::CopyRegion { to, from })
}

pub fn fill(
    list: Handle,
    to: *mut c_void,
    pattern: *const c_void,
    pattern_size: usize,
    size: usize,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    let limit = append.list.group.max_fill_pattern();
    require!(
        pattern_size.is_power_of_two() && pattern_size <= limit,
        ZE_RESULT_ERROR_INVALID_SIZE,
        "a pattern of {pattern_size} bytes is not a power of two up to {limit}, the queue group's limit"
    );
    if size == 0 {
        return append.finish(Operation::Nothing);
    }
    require!(
        to.addr().is_multiple_of(pattern_size) && size.is_multiple_of(pattern_size),
        ZE_RESULT_ERROR_INVALID_SIZE,
        "the address {to:p} and the size {size} must be multiples of the pattern's {pattern_size} bytes"
    );
    allocation(&append.list.context, to.addr(), size)?;
    // SAFETY: `pattern_size` is the length of `pattern`.
    let pattern = unsafe { Const::<u8>::from_raw(pattern.cast()).slice(pattern_size) }?.into();
    // SAFETY: the range is in an allocation.
    let to = unsafe { Span::new(&append.list.context.memory, to.addr(), size) }?;
    append.finish(Operation::Fill { to, pattern })
}

/// Memory never migrates on this device, so a hint only has its arguments checked.
pub fn prefetch(list: Handle, pointer: *const c_void, size: usize) -> Result {
    let append = Append::to(list)?;
    allocation(&append.list.context, pointer.addr(), size)?;
    append.finish(Operation::Nothing)
}

pub fn advise(
    list: Handle,
    device: ze_device_handle_t,
    pointer: *const c_void,
    size: usize,
    advice: ze_memory_advice_t,
) -> Result {
    List::get(list)?.context.device(device)?;
    let last = ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION;
    check_range("the advice", advice.0, last.0)?;
    prefetch(list, pointer, size)
}
