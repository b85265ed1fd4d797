//! `zeEventPool*` and `zeEvent*`.

use ze_sys::*;

use crate::abi::pointer::{Const, Mut};
use crate::abi::structure::check_range;
use crate::error::{Error, Result, require};
use crate::objects::{Event, EventPool, HasHandle};
use crate::work::Context;

pub fn create_pool(
    context: ze_context_handle_t,
    desc: Const<ze_event_pool_desc_t>,
    count: u32,
    devices: Mut<ze_device_handle_t>,
    out: Mut<ze_event_pool_handle_t>,
) -> Result {
    let context = Context::get(context)?;
    let desc = desc.descriptor()?;
    check_range("the flags", desc.flags, 0xf)?;
    if desc.flags & ZE_EVENT_POOL_FLAG_IPC != 0 {
        let message = "ze-cpu can't share events between processes";
        return Err(Error::new(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, message));
    }
    // SAFETY: `count` is the length of `devices`.
    for &device in unsafe { devices.as_const().slice(count as usize) }? {
        context.device(device)?;
    }
    let timed = ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP;
    out.write_with(|| Ok(EventPool::new(context, desc.count, desc.flags & timed != 0)?.register()))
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
    require!(
        event.signal().is_timed,
        ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
        "{} is from a pool without ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP",
        event.lifetime
    );
    let [start, end] = event.scheduler().wait_for(&event.signal(), 0)?;
    let times = ze_kernel_timestamp_data_t {
        kernelStart: start.into(),
        kernelEnd: end.into(),
    };
    out.write(ze_kernel_timestamp_result_t {
        global: times,
        context: times,
    })
}
