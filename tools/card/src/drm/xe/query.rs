//! What xe says about the card.

use bytemuck::Zeroable;
use rustix::io::Errno;
use rustix::time::ClockId;

use super::uapi::*;
use super::{SYSTEM_REGION, VRAM_REGION};
use crate::clock;
use crate::drm::{Result, SYSTEM_MEMORY, low_bits, with_header};
use crate::memory::{ADDRESS_BITS, DEVICE_PAGE_SIZE, PAGE_SIZE, device_memory_used};
use crate::settings::settings;

/// The driver asks twice: for the size, and then for the data.
pub fn answer(query: &mut DeviceQuery) -> Result {
    let data = match query.query {
        QUERY_ENGINES => engines(),
        QUERY_MEM_REGIONS => memory_regions(),
        QUERY_CONFIG => config(),
        QUERY_GT_LIST => gt_list(),
        QUERY_HWCONFIG => settings().model.hardware_table(),
        QUERY_GT_TOPOLOGY => topology(),
        QUERY_ENGINE_CYCLES if query.size == 0 => vec![0; size_of::<EngineCycles>()],
        QUERY_ENGINE_CYCLES => engine_cycles(query.data.read()?),
        other => stop!("unknown xe device query {other}"),
    };
    match query.size as usize {
        0 => query.size = data.len() as u32,
        size if size == data.len() => query.data.write_bytes(&data)?,
        _ => return Err(Errno::INVAL),
    }
    Ok(())
}

/// Every list starts with its length, padded to 8 bytes.
fn list<T: bytemuck::Pod>(entries: &[T]) -> Vec<u8> {
    with_header(entries.len() as u64, entries)
}

fn engines() -> Vec<u8> {
    let classes = [ENGINE_CLASS_RENDER, ENGINE_CLASS_COPY, ENGINE_CLASS_COMPUTE];
    list(&classes.map(|class| {
        let mut engine = Engine::zeroed();
        engine.instance.class = class;
        engine
    }))
}

fn memory_regions() -> Vec<u8> {
    let (total, used) = (settings().memory, device_memory_used());
    let visible = total.min(settings().bar);
    list(&[
        MemRegion {
            class: MEM_REGION_CLASS_SYSMEM,
            instance: SYSTEM_REGION,
            min_page_size: PAGE_SIZE as u32,
            total_size: SYSTEM_MEMORY,
            ..Zeroable::zeroed()
        },
        MemRegion {
            class: MEM_REGION_CLASS_VRAM,
            instance: VRAM_REGION,
            min_page_size: DEVICE_PAGE_SIZE as u32,
            total_size: total,
            used,
            cpu_visible_size: visible,
            cpu_visible_used: used.min(visible),
            ..Zeroable::zeroed()
        },
    ])
}

fn config() -> Vec<u8> {
    /// The highest priority of a process without `CAP_SYS_NICE`.
    const NORMAL_PRIORITY: u64 = 1;
    let model = settings().model;
    list(&[
        u64::from(model.revision) << 16 | u64::from(model.device_id),
        CONFIG_FLAG_HAS_VRAM,
        DEVICE_PAGE_SIZE,
        ADDRESS_BITS.into(),
        NORMAL_PRIORITY,
    ])
}

fn gt_list() -> Vec<u8> {
    list(&[Gt {
        reference_clock: clock::FREQUENCY,
        near_mem_regions: 1 << VRAM_REGION,
        far_mem_regions: 1 << SYSTEM_REGION,
        ip_version: settings().model.ip_version,
        ..Zeroable::zeroed()
    }])
}

fn topology() -> Vec<u8> {
    let model = settings().model;
    let counts = [
        (TOPO_DSS_GEOMETRY, model.subslices),
        (TOPO_DSS_COMPUTE, model.subslices),
        (TOPO_L3_BANK, model.l3_banks),
        (TOPO_SIMD16_EU_PER_DSS, model.eus_per_subslice),
    ];
    let masks = counts.map(|(kind, count)| TopologyMask {
        gt_id: 0,
        kind,
        num_bytes: size_of::<u64>() as u32,
        mask: low_bits(count),
    });
    bytemuck::bytes_of(&masks).to_vec()
}

fn engine_cycles(asked: EngineCycles) -> Vec<u8> {
    if asked.clock_id != libc::CLOCK_MONOTONIC_RAW {
        stop!(
            "unknown clock {} in a query of engine cycles",
            asked.clock_id
        );
    }
    let answer = EngineCycles {
        width: u64::BITS,
        engine_cycles: clock::ticks(),
        cpu_timestamp: clock::host_time(ClockId::MonotonicRaw).as_nanos() as u64,
        cpu_delta: 0,
        ..asked
    };
    bytemuck::bytes_of(&answer).to_vec()
}
