//! Virtual memory and dma-bufs, and their misuse.

use std::ptr::{null, null_mut};

use ze_sys::*;

use crate::support::*;

const PAGE: usize = 64 << 10;
const READ_WRITE: ze_memory_access_attribute_t = ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE;

#[test]
fn mappings_keep_their_contents_and_their_misuse_is_reported() {
    let rig = Rig::new();
    let (context, list) = (rig.context, rig.list);
    let mut desc = ze_physical_mem_desc_t {
        size: 2 * PAGE,
        ..Default::default()
    };
    let [first, second] =
        [(); 2].map(|()| get!(zePhysicalMemCreate(context, rig.device, &mut desc)));
    let start: *mut std::ffi::c_void = get!(zeVirtualMemReserve(context, null(), 8 * PAGE));
    let page = |index: usize| start.wrapping_byte_add(index * PAGE);
    misuse!(
        zeVirtualMemReserve(context, null(), 4096, &mut null_mut()),
        "page size"
    );

    ok!(zeVirtualMemMap(
        context,
        page(0),
        2 * PAGE,
        first,
        0,
        READ_WRITE
    ));
    for (at, pages, memory, text) in [
        (page(2), 2, first, "mapped already"),
        (page(1), 2, second, "overlap"),
        (page(2), 3, second, "out of the bounds"),
        (page(7), 2, second, "in no reservation"),
        (page(2).wrapping_byte_add(4096), 2, second, "page size"),
    ] {
        misuse!(
            zeVirtualMemMap(context, at, pages * PAGE, memory, 0, READ_WRITE),
            text
        );
    }
    let (across, one) = (page(2).wrapping_byte_sub(1), [1u8].as_ptr().cast());
    for (to, text) in [
        (across, "out of the bounds"),
        (page(5), "nothing is mapped"),
    ] {
        misuse!(
            zeCommandListAppendMemoryFill(list, to, one, 1, 2, null_mut(), 0, null_mut()),
            text
        );
    }

    ok!(zeVirtualMemMap(
        context,
        page(2),
        2 * PAGE,
        second,
        0,
        READ_WRITE
    ));
    let event = rig.block_on_host_event(list);
    fill(list, across, &[7], 2);
    misuse!(zeVirtualMemUnmap(context, page(2), 2 * PAGE), "in use");
    ok!(zeEventHostSignal(event));
    rig.synchronize();
    misuse!(zeVirtualMemUnmap(context, page(2), PAGE), "only a part");
    misuse!(zePhysicalMemDestroy(context, second), "while it is mapped");
    misuse!(
        zeVirtualMemFree(context, start, 8 * PAGE),
        "unmap that first"
    );
    misuse!(zeMemFree(context, start), "zeVirtualMemFree");

    ok!(zeVirtualMemUnmap(context, page(2), 2 * PAGE));
    ok!(zeVirtualMemMap(
        context,
        page(5),
        2 * PAGE,
        second,
        0,
        READ_WRITE
    ));
    assert_eq!(rig.download::<u8>(page(5), 2), [7, fresh_byte()]);

    ok!(zeVirtualMemUnmap(context, start, 8 * PAGE));
    ok!(zePhysicalMemDestroy(context, first));
    ok!(zePhysicalMemDestroy(context, second));
    ok!(zeVirtualMemFree(context, start, 8 * PAGE));
}

#[test]
fn exporting_ordinary_memory_or_importing_a_closed_descriptor_is_reported() {
    let rig = Rig::new();
    let mut export = ze_external_memory_export_fd_t::default();
    let mut properties = ze_memory_allocation_properties_t {
        pNext: (&raw mut export).cast(),
        ..Default::default()
    };
    let memory = rig.device_memory(8);
    misuse!(
        zeMemGetAllocProperties(rig.context, memory, &mut properties, null_mut()),
        "neighbours"
    );

    let import = ze_external_memory_import_fd_t {
        flags: ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
        fd: -1,
        ..Default::default()
    };
    let desc = ze_device_mem_alloc_desc_t {
        pNext: (&raw const import).cast(),
        ..Default::default()
    };
    misuse!(
        zeMemAllocDevice(rig.context, &desc, 8, 0, rig.device, &mut null_mut()),
        "not open"
    );
}
