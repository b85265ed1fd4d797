//! Events, and the order of work between streams.

use std::time::Duration;

use ze_safe::{Engine, Error};
use ze_workspace::{Gpu, assert_error, executes, in_both_modes, skip};

use crate::KERNELS;

const SHORT_TIMEOUT: Duration = Duration::from_millis(5);

in_both_modes!(
    fn stream_waits_for_another_that_writes_or_reads_its_buffer(gpu: &Gpu) {
        let (other, host_event) = (gpu.context.stream_on(Engine::Copy)?, gpu.context.event());
        let (a, b) = (
            gpu.context.device_buffer::<u32>(4)?,
            gpu.context.device_buffer::<u32>(4)?,
        );
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        gpu.stream.fill(&a, 1)?;
        other.copy(&a, &b)?;
        gpu.context.stream()?.fill(&a, 2)?;
        assert_error!(
            other.synchronize_timeout(SHORT_TIMEOUT),
            Error::Timeout { .. }
        );
        promise.signal();
        gpu.assert_values(&gpu.stream.download(&b)?, &[1; 4]);
        gpu.assert_values(&gpu.stream.download(&a)?, &[2; 4]);
    }

    fn work_before_a_promise_is_not_held_up_by_it(gpu: &Gpu) {
        let (data, host_event) = (gpu.stream.upload(&[1u32])?, gpu.context.event());
        let _promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        gpu.assert_values(&gpu.context.stream()?.download(&data)?, &[1]);
    }

    fn recorded_event_follows_its_stream(gpu: &Gpu) {
        let (host_event, other) = (gpu.context.event(), gpu.context.stream()?);
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        let event = gpu.stream.record()?;
        other.wait(&event)?;
        assert!(!event.is_done()? && !host_event.is_done()?);
        assert_error!(event.wait_timeout(SHORT_TIMEOUT), Error::Timeout { .. });
        assert_error!(
            host_event.wait_timeout(SHORT_TIMEOUT),
            Error::Timeout { .. }
        );
        assert_error!(
            other.synchronize_timeout(SHORT_TIMEOUT),
            Error::Timeout { .. }
        );
        std::thread::scope(|scope| {
            scope.spawn(|| promise.signal());
            host_event.wait()
        })?;
        other.synchronize()?;
        event.wait()?;
        assert!(event.is_done()?);
    }

    fn wait_that_nothing_will_signal_is_an_error(gpu: &Gpu) {
        let event = gpu.context.event();
        assert_error!(event.wait(), Error::Unsignalled { .. });
        assert_error!(gpu.stream.wait(&event), Error::Unsignalled { .. });
        event.signal();
        event.wait()?;
        gpu.stream.wait(&event)?;
        event.reset();
        assert!(!event.is_done()?);
        assert_error!(gpu.stream.wait(&event), Error::Unsignalled { .. });
    }

    fn reset_and_drop_leave_a_wait_in_flight_alone(gpu: &Gpu) {
        let event = gpu.context.event();
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        event.signal();
        event.reset();
        drop(event);
        assert_error!(
            gpu.stream.synchronize_timeout(SHORT_TIMEOUT),
            Error::Timeout { .. }
        );
        drop(promise);
        gpu.stream.synchronize()?;
    }

    fn pool_hands_out_its_events_and_takes_them_back(gpu: &Gpu) {
        let pool = gpu.context.event_pool(2)?;
        let (first, second) = (pool.event()?, pool.event()?);
        assert_error!(pool.event(), Error::Invalid { .. }, "all 2 events");
        drop(first);
        let third = pool.event()?;
        drop(pool);
        gpu.stream.signal(&second)?;
        second.wait()?;
        assert!(!third.is_done()?);
        assert_error!(gpu.context.event_pool(0)?.event(), Error::Invalid { .. });
        assert_error!(
            gpu.context.event_pool(usize::MAX),
            Error::Invalid { .. },
            "too large"
        );
    }

    fn promise_can_be_waited_for_after_streams_have_signalled_events(gpu: &Gpu) {
        let data = gpu.context.device_buffer::<u32>(16)?;
        for value in 0..8 {
            gpu.stream.fill(&data, value)?;
            gpu.stream.record()?.wait()?;
            gpu.stream.synchronize()?;
            let event = gpu.context.event();
            let promise = event.promise()?;
            gpu.stream.wait(&event)?;
            promise.signal();
            gpu.stream.synchronize()?;
        }
    }

    fn thousands_of_events_need_no_explicit_pool(gpu: &Gpu) {
        let events: Vec<_> = (0..2000)
            .map(|_| gpu.stream.record())
            .collect::<Result<_, _>>()?;
        events[1999].wait()?;
        assert!(events[0].is_done()? && events[1000].is_done()?);
    }

    fn timed_launch_takes_less_than_the_wait_for_it(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(1 << 16)?,
        );
        let start = std::time::Instant::now();
        let event = gpu.stream.launch_timed(&add, data.len(), (&data, 1u32))?;
        if executes() {
            let elapsed = event.elapsed()?;
            assert!(
                Duration::ZERO < elapsed && elapsed <= start.elapsed(),
                "{elapsed:?}"
            );
        } else {
            event.wait()?;
            skip("this driver writes no timestamps");
        }
        assert_eq!(
            gpu.stream.launch_timed(&add, 0, (&data, 1u32))?.elapsed()?,
            Duration::ZERO
        );
        assert_error!(
            gpu.stream.record()?.elapsed(),
            Error::Invalid { .. },
            "launch_timed"
        );
    }
);
