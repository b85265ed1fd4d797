//! Tests of the time limit on promises. They shorten it, which a test of the public API can't do.

use std::time::Duration;

use crate::api::{Context, Runtime};
use crate::types::{DriverChoice, Error, Result};

/// A context on the CPU device, in which a promise may block a wait for only 50 ms.
fn context_with_short_limit() -> Result<Context> {
    let runtime = Runtime::builder().driver(DriverChoice::Cpu).load()?;
    runtime.shared().session().hold.state.lock().promise_limit = Some(Duration::from_millis(50));
    runtime.default_device()?.context()
}

#[test]
fn wait_blocked_by_an_indirect_promise_times_out_and_the_work_still_runs() -> Result<()> {
    let context = context_with_short_limit()?;
    let (first, second, third) = (context.stream()?, context.queue()?, context.stream()?);
    let (event, buffer) = (context.event(), context.device_buffer::<u8>(8)?);
    let promise = event.promise()?;
    first.wait(&event)?;
    first.fill(&buffer, 3)?;
    second.wait(&first.record()?)?;
    second.signal(&event)?;
    third.wait(&event)?;
    assert!(matches!(third.synchronize(), Err(Error::Unsignalled)));
    assert!(matches!(third.download(&buffer), Err(Error::Unsignalled)));
    promise.signal();
    assert_eq!(third.download(&buffer)?, [3; 8]);
    Ok(())
}

#[test]
fn uploads_behind_a_promise_are_held_up_to_16_mib_and_then_time_out() -> Result<()> {
    let context = context_with_short_limit()?;
    let (stream, event) = (context.stream()?, context.event());
    let promise = event.promise()?;
    stream.wait(&event)?;
    let held = stream.upload(&vec![5u8; 16 << 20])?;
    assert!(matches!(stream.upload(&[1u8]), Err(Error::Unsignalled)));
    promise.signal();
    assert!(stream.download(&held)?.iter().all(|&byte| byte == 5));
    Ok(())
}

#[test]
fn work_held_in_one_context_is_not_mistaken_for_another_s() -> Result<()> {
    let first = context_with_short_limit()?;
    let (old, buffer) = (first.stream()?, first.device_buffer::<u8>(8)?);
    (0..100).try_for_each(|_| old.fill(&buffer, 1))?;
    old.synchronize()?;
    let (second, reused) = (first.device().context()?, old.timeline.id);
    drop(old);
    let new = second.stream()?;
    assert_eq!(new.timeline.id, reused);
    let event = second.event();
    let _promise = event.promise()?;
    new.wait(&event)?;

    let held = || second.shared.runtime.session().last_held_points();
    let before = held();
    drop(buffer);
    first.trim()?;
    assert_eq!(held(), before);
    Ok(())
}
