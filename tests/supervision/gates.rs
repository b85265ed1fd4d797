//! A promise can be kept while the worker is inside a call that waits for it.

use ze_safe::Result;
use ze_safe::raw::RawCall;

use crate::support::*;

fn wait_for_the_stream(call: &RawCall<'_>) -> Result<(), String> {
    // SAFETY: the list is live.
    let code = unsafe { call.api.zeCommandListHostSynchronize(call.list, u64::MAX) };
    assert_eq!(code, ze_sys::ZE_RESULT_SUCCESS);
    Ok(())
}

#[test]
fn promise_reaches_a_worker_that_is_blocked_behind_it_and_opens_no_other() -> Result<()> {
    let rig = Rig::new(cpu());
    for _ in 0..10 {
        let event = rig.context.event();
        let promise = event.promise()?;
        rig.stream.wait(&event)?;
        let after = rig.stream.record()?;
        assert!(!after.is_done()?);
        // SAFETY: the function only waits for the list that it is given.
        unsafe { rig.stream.run_raw(wait_for_the_stream, &[], &[]) }?;
        promise.signal();
        rig.stream.synchronize()?;
    }
    Ok(())
}
