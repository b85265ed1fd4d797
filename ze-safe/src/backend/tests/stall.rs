//! Stops a stream on the device, so that a test decides when its later work runs.

use std::ptr::null_mut;

use ze_sys::*;

use super::rig::Rig;
use crate::protocol::{ArgumentWriter, Op, RawFunction};
use crate::types::raw::RawCall;
use crate::types::{Id, Point};

/// An event that a stream waits for. The backend knows nothing of it.
pub(super) struct Stall {
    api: Option<Api>,
    pool: ze_event_pool_handle_t,
    event: ze_event_handle_t,
}

impl Rig {
    /// Returns the point of the wait too.
    pub(super) fn stall(&self, stream: Id) -> (Stall, Point) {
        let mut stall = Stall {
            api: None,
            pool: null_mut(),
            event: null_mut(),
        };
        let no_buffers = ArgumentWriter::default();
        let op = Op::Raw {
            // SAFETY: the function is given the address that it needs, and runs before this returns.
            function: unsafe { RawFunction::new(wait_for_new_event) },
            buffers: no_buffers.finish(),
            data: &(&raw mut stall).expose_provenance().to_ne_bytes(),
        };
        let point = self.run(stream, op);
        (stall, point)
    }
}

/// # Safety
/// `call.data` is the address of a `Stall` that nothing else uses.
unsafe fn wait_for_new_event(call: &RawCall<'_>) -> Result<(), String> {
    let address = usize::from_ne_bytes(call.data.try_into().unwrap());
    // SAFETY: the caller's promise.
    let stall = unsafe { &mut *std::ptr::with_exposed_provenance_mut::<Stall>(address) };
    // The rig's own table may lack the wait, to make the backend's use of it fail.
    let can_wait = call.api.has(Function::zeCommandListAppendWaitOnEvents);
    let api = if can_wait {
        call.api.clone()
    } else {
        ze_cpu::api()
    };
    let api = stall.api.insert(api);
    let desc = ze_event_pool_desc_t {
        flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
        count: 1,
        ..Default::default()
    };
    // SAFETY: each call gets live handles, and room for the one that it writes.
    let codes = unsafe {
        [
            api.zeEventPoolCreate(call.context, &desc, 0, null_mut(), &mut stall.pool),
            api.zeEventCreate(stall.pool, &Default::default(), &mut stall.event),
            api.zeCommandListAppendWaitOnEvents(call.list, 1, &mut stall.event),
        ]
    };
    assert_eq!(codes, [ZE_RESULT_SUCCESS; 3]);
    Ok(())
}

impl Stall {
    /// Lets the stream go on.
    pub(super) fn end(&self) {
        // SAFETY: the event is live.
        let code = unsafe { self.api.as_ref().unwrap().zeEventHostSignal(self.event) };
        assert_eq!(code, ZE_RESULT_SUCCESS);
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        if let Some(api) = self.api.as_ref().filter(|_| !std::thread::panicking()) {
            // SAFETY: each test waits for work behind the stall before it drops that.
            let codes = unsafe {
                [
                    api.zeEventDestroy(self.event),
                    api.zeEventPoolDestroy(self.pool),
                ]
            };
            assert_eq!(codes, [ZE_RESULT_SUCCESS; 2]);
        }
    }
}
