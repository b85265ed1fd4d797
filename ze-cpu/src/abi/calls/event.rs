//! `zeEventPool*` and `zeEvent*`.

use std::sync::Arc;

use ze_sys::*;

use crate::abi::pointer::{Const, Mut};
use crate::abi::structure::{Structure, check_implemented, check_range};
use crate::error::{Error, Result};
use crate::objects::{CounterUse, Event, EventPool, HasHandle};
use crate::work::Context;

pub fn create_pool(
    context: ze_context_handle_t,
    desc: Const<ze_event_pool_desc_t>,
    count: u32,
    devices: Mut<ze_device_handle_t>,
    out: Mut<ze_event_pool_handle_t>,
) -> Result {
    type CounterBased = ze_event_pool_counter_based_exp_desc_t;
    let context = Context::get(context)?;
    let counter_use = match desc.extension::<CounterBased>()? {
        Some(extension) => {
            let flags = extension.read()?.flags;
            check_range("the flags of counter-based events", flags, 0x3)?;
            Some(counter_use(flags))
        }
        None => None,
    };
    let desc = desc.descriptor_with(&[CounterBased::stype()])?;
    check_range("the flags", desc.flags, 0xf)?;
    if desc.flags & ZE_EVENT_POOL_FLAG_IPC != 0 {
        return Err(Error::not_implemented("sharing events between processes"));
    }
    // SAFETY: `count` is the length of `devices`.
    for &device in unsafe { devices.as_const().slice(count as usize) }? {
        context.device(device)?;
    }
    let timed = ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP;
    let is_timed = desc.flags & timed != 0;
    out.write_with(|| Ok(EventPool::new(context, desc.count, is_timed, counter_use)?.register()))
}

/// Reads the two flags that the descriptors of a counter-based pool and event have in common. With
/// neither, the event is for immediate lists.
fn counter_use(flags: u32) -> CounterUse {
    let regular = flags & ZE_EVENT_COUNTER_BASED_FLAG_NON_IMMEDIATE != 0;
    let immediate = flags & ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE != 0 || !regular;
    CounterUse { immediate, regular }
}

pub fn create_counter_based(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: Const<ze_event_counter_based_desc_t>,
    out: Mut<ze_event_handle_t>,
) -> Result {
    let context = Context::get(context)?;
    context.device(device)?;
    let desc = desc.descriptor()?;
    check_range("the flags", desc.flags, 0x7f)?;
    check_range("the scope", desc.signal | desc.wait, 0x7)?;
    let implemented = ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE
        | ZE_EVENT_COUNTER_BASED_FLAG_NON_IMMEDIATE
        | ZE_EVENT_COUNTER_BASED_FLAG_HOST_VISIBLE
        | ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP;
    check_implemented("a counter-based event", desc.flags, implemented)?;
    let is_timed = desc.flags & ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP != 0;
    // The event gets a pool of its own, which has no handle.
    let pool = EventPool::new(context, 1, is_timed, Some(counter_use(desc.flags)))?;
    out.write_with(|| Ok(Event::new(&Arc::new(pool), 0)?.register()))
}

pub fn create(
    pool: ze_event_pool_handle_t,
    desc: Const<ze_event_desc_t>,
    out: Mut<ze_event_handle_t>,
) -> Result {
    let pool = EventPool::get(pool)?;
    let desc = desc.descriptor()?;
    check_range("the scope", desc.signal | desc.wait, 0x7)?;
    out.write_with(|| Ok(Event::new(&pool, desc.index)?.register()))
}

pub fn destroy(event: ze_event_handle_t) -> Result {
    Event::destroy(event)?.release_index();
    Ok(())
}

pub fn signal(event: ze_event_handle_t) -> Result {
    Event::get(event)?.signal_from_host()
}

pub fn wait(event: ze_event_handle_t, timeout: u64) -> Result {
    let event = Event::get(event)?;
    event.scheduler().wait_for(&event.signal(), timeout)?;
    event.output.flush();
    Ok(())
}

pub fn query(event: ze_event_handle_t) -> Result {
    let event = Event::get(event)?;
    event.scheduler().wait_for(&event.signal(), 0).map(drop)
}

pub fn reset(event: ze_event_handle_t) -> Result {
    Event::get(event)?.reset_from_host()
}

pub fn timestamp(event: ze_event_handle_t, out: Mut<ze_kernel_timestamp_result_t>) -> Result {
    let event = Event::get(event)?;
    let [start, end] = event.scheduler().wait_for(&*event.timed_signal()?, 0)?;
    let times = ze_kernel_timestamp_data_t {
        kernelStart: start.into(),
        kernelEnd: end.into(),
    };
    out.write(ze_kernel_timestamp_result_t {
        global: times,
        context: times,
    })
}
