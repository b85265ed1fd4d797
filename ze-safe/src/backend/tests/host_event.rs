//! Blocks a stream on the device, so that a test can decide when the stream's later work runs.

use std::ptr::null_mut;

use ze_sys::*;

use super::fixture::Fixture;
use crate::protocol::{ArgumentWriter, Op, RawFunction};
use crate::types::raw::RawCall;
use crate::types::{Id, Point};

/// An event that a stream waits for, and that the test signals. It is created through a raw call,
/// so the backend doesn't track it.
pub(super) struct HostEvent {
    api: Option<Api>,
    pool: ze_event_pool_handle_t,
    event: ze_event_handle_t,
}

impl Fixture {
    /// Blocks a stream until [`HostEvent::signal`] is called. Returns the event, and the point at
    /// which the stream waits.
    pub(super) fn block(&self, stream: Id) -> (HostEvent, Point) {
        let mut blocker = HostEvent {
            api: None,
            pool: null_mut(),
            event: null_mut(),
        };
        let no_buffers = ArgumentWriter::default();
        let op = Op::Raw {
            output: None,
            // SAFETY: the function is given the address that it needs, and runs before this returns.
            function: unsafe { RawFunction::new(wait_for_new_event) },
            buffers: no_buffers.finish(),
            data: &(&raw mut blocker).expose_provenance().to_ne_bytes(),
        };
        let point = self.run(stream, op);
        (blocker, point)
    }
}

/// Creates an event, and appends a wait for it.
///
/// # Safety
/// `call.data` is the address of a `HostEvent` that nothing else is using.
unsafe fn wait_for_new_event(call: &RawCall<'_>) -> Result<(), String> {
    let address = usize::from_ne_bytes(call.data.try_into().unwrap());
    // SAFETY: the caller guarantees that the address is valid and not aliased.
    let blocker = unsafe { &mut *std::ptr::with_exposed_provenance_mut::<HostEvent>(address) };
    // A test may have removed this function from the fixture's table, to make the backend's own
    // calls of it fail.
    let can_wait = call.api.has(Function::zeCommandListAppendWaitOnEvents);
    let api = if can_wait {
        call.api.clone()
    } else {
        ze_cpu::api()
    };
    let api = blocker.api.insert(api);
    let desc = ze_event_pool_desc_t {
        flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
        count: 1,
        ..Default::default()
    };
    // SAFETY: each call gets live handles, and a valid pointer for any handle that it writes.
    let codes = unsafe {
        [
            api.zeEventPoolCreate(call.context, &desc, 0, null_mut(), &mut blocker.pool),
            api.zeEventCreate(blocker.pool, &Default::default(), &mut blocker.event),
            api.zeCommandListAppendWaitOnEvents(call.list, 1, &mut blocker.event),
        ]
    };
    assert_eq!(codes, [ZE_RESULT_SUCCESS; 3]);
    Ok(())
}

impl HostEvent {
    /// Unblocks the stream.
    pub(super) fn signal(&self) {
        // SAFETY: the event is live.
        let code = unsafe { self.api.as_ref().unwrap().zeEventHostSignal(self.event) };
        assert_eq!(code, ZE_RESULT_SUCCESS);
    }
}

impl Drop for HostEvent {
    fn drop(&mut self) {
        if let Some(api) = self.api.as_ref().filter(|_| !std::thread::panicking()) {
            // SAFETY: each test waits for the work after the blocked point before it drops this
            // event.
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
