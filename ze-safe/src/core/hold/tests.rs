//! Tests that shorten the time limit on promises, or count the held items. A test of the public API
//! can do neither.

use std::time::Duration;

use crate::api::{Context, Runtime};
use crate::types::{DriverChoice, Error, Point, Result};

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

#[test]
fn new_stream_does_not_inherit_the_queue_of_a_destroyed_one() -> Result<()> {
    let context = context_with_short_limit()?;
    let (session, buffer) = (
        context.shared.runtime.session(),
        context.host_buffer::<u8>(8)?,
    );
    let timeline = context.stream()?.timeline.id;
    // This stands for a last item that the release thread has yet to finish.
    let leftover = session.promise()?;
    session.await_promise(Point { timeline, seq: 100 }, &leftover)?;

    context.stream()?.fill(&buffer, 3)?;
    assert_eq!(*buffer.read()?, [3; 8]);
    session.keep_promise(&leftover);
    Ok(())
}

fn held_items(context: &Context) -> usize {
    let session = context.shared.runtime.session();
    session.hold.state.lock().queues.len()
}

#[test]
fn waits_that_time_out_do_not_pile_up() -> Result<()> {
    let runtime = Runtime::builder().driver(DriverChoice::Cpu).load()?;
    let context = runtime.default_device()?.context()?;
    let (stream, queue, event) = (context.stream()?, context.queue()?, context.event());
    let (buffer, large) = (
        context.host_buffer::<u8>(8)?,
        context.device_buffer::<u8>(8 << 20)?,
    );
    let promise = event.promise()?;
    stream.wait(&event)?;
    stream.fill(&buffer, 3)?;
    let events = [stream.record()?, stream.record()?];
    let mut recorder = context.recorder();
    recorder.fill(&buffer, 4)?;
    let list = recorder.finish()?;
    let fence = queue.submit(&list)?;

    let now = Duration::ZERO;
    for _ in 0..300 {
        let outcomes = [
            events[0].wait_timeout(now),
            events[1].wait_timeout(now),
            fence.wait_timeout(now),
            queue.submit_timeout(&list, now).map(drop),
            buffer.read_timeout(now).map(drop),
            stream.download_timeout(&large, now).map(drop),
            stream.synchronize_timeout(now),
        ];
        assert!(outcomes.iter().all(|it| matches!(it, Err(Error::Timeout))));
    }
    // Two abandoned downloads have 16 chunks each. A wait gets a new request once a second.
    assert!(held_items(&context) < 300, "{}", held_items(&context));
    promise.signal();
    assert_eq!(*buffer.read()?, [4; 8]);
    assert_eq!(stream.download(&large)?.len(), 8 << 20);
    Ok(())
}

#[test]
fn expired_waits_and_idle_lists_are_not_held() -> Result<()> {
    let context = context_with_short_limit()?;
    let (stream, event) = (context.stream()?, context.event());
    let _promise = event.promise()?;
    stream.wait(&event)?;
    assert!(matches!(stream.synchronize(), Err(Error::Unsignalled)));
    drop(context.recorder().finish()?);
    assert_eq!(held_items(&context), 1);
    Ok(())
}
