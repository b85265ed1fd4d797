//! What i915 says about the card.

use bytemuck::Zeroable;
use rustix::io::Errno;

use super::uapi::*;
use crate::clock;
use crate::drm::{Result, SYSTEM_MEMORY, low_bits, with_header};
use crate::gpu::TIMESTAMP_REGISTER;
use crate::memory::device_memory_used;
use crate::settings::settings;

pub fn parameter(get: &mut GetParam) -> Result {
    /// Enabled, with priorities and preemption.
    const SCHEDULER: u32 = 0b111;
    let model = settings().model;
    get.value.write::<u32>(match get.param {
        PARAM_CHIPSET_ID => model.device_id.into(),
        PARAM_REVISION => model.revision.into(),
        PARAM_HAS_EXEC_SOFTPIN => 1,
        PARAM_HAS_SCHEDULER => SCHEDULER,
        PARAM_CS_TIMESTAMP_FREQUENCY | PARAM_OA_TIMESTAMP_FREQUENCY => clock::FREQUENCY,
        PARAM_HAS_CONTEXT_FREQ_HINT => return Err(Errno::INVAL),
        other => stop!("unknown i915 parameter {other}"),
    })
}

pub fn read_register(read: &mut RegRead) -> Result {
    const TIMESTAMP_BITS: u32 = 36;
    /// Asks for the two halves to be read one after the other.
    const IN_TWO_HALVES: u64 = 1;
    if read.offset & !IN_TWO_HALVES != TIMESTAMP_REGISTER.into() {
        return Err(Errno::INVAL);
    }
    read.value = clock::ticks() & low_bits(TIMESTAMP_BITS);
    Ok(())
}

/// The driver makes each query twice: first for the length, and then for the data. An item's error
/// is returned in its `length` field, as a negative error number.
pub fn answer(query: &mut Query) -> Result {
    for index in 0..query.num_items as usize {
        let place = query.items.after::<QueryItem>(index);
        let mut item: QueryItem = place.read()?;
        let data = match item.id {
            QUERY_TOPOLOGY_INFO => topology(),
            QUERY_ENGINE_INFO => engines(),
            QUERY_MEMORY_REGIONS => memory_regions(),
            QUERY_HWCONFIG_BLOB => settings().model.hardware_table(),
            other => stop!("unknown i915 query {other:#x}"),
        };
        let length = data.len() as i32;
        item.length = match item.length {
            0 => length,
            room if room < length => -Errno::INVAL.raw_os_error(),
            _ => item.data.write_bytes(&data).map(|()| length)?,
        };
        place.write(item)?;
    }
    Ok(())
}

/// Every list starts with its length, padded to 16 bytes.
fn list<T: bytemuck::Pod>(entries: &[T]) -> Vec<u8> {
    with_header([entries.len() as u64, 0], entries)
}

/// From Alchemist on, i915 reports all subslices as one slice.
fn topology() -> Vec<u8> {
    let model = settings().model;
    let mask = |count: u32| low_bits(count).to_le_bytes()[..count.div_ceil(8) as usize].to_vec();
    let (slices, subslices) = (mask(1), mask(model.subslices));
    let eus = mask(model.eus_per_subslice);
    let header = TopologyInfo {
        flags: 0,
        max_slices: 1,
        max_subslices: model.subslices as u16,
        max_eus_per_subslice: model.eus_per_subslice as u16,
        subslice_offset: slices.len() as u16,
        subslice_stride: subslices.len() as u16,
        eu_offset: (slices.len() + subslices.len()) as u16,
        eu_stride: eus.len() as u16,
    };
    let all_eus = eus.repeat(model.subslices as usize);
    with_header(header, &[slices, subslices, all_eus].concat())
}

fn engines() -> Vec<u8> {
    let classes = [ENGINE_CLASS_RENDER, ENGINE_CLASS_COPY, ENGINE_CLASS_COMPUTE];
    list(&classes.map(|class| EngineInfo {
        engine: ClassInstance { class, instance: 0 },
        ..Zeroable::zeroed()
    }))
}

fn memory_regions() -> Vec<u8> {
    let region = |class, size: u64, used, visible: u64| MemoryRegionInfo {
        region: ClassInstance { class, instance: 0 },
        probed_size: size,
        unallocated_size: size - used,
        probed_cpu_visible_size: visible,
        unallocated_cpu_visible_size: visible.min(size - used),
        ..Zeroable::zeroed()
    };
    let total = settings().memory;
    // In older kernels the fields for the visible size were reserved, and zero.
    let visible = if settings().reports_bar {
        total.min(settings().bar)
    } else {
        0
    };
    list(&[
        region(MEMORY_CLASS_SYSTEM, SYSTEM_MEMORY, 0, SYSTEM_MEMORY),
        region(MEMORY_CLASS_DEVICE, total, device_memory_used(), visible),
    ])
}
