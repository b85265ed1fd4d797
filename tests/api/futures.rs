//! The async and time-out forms of the operations.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use ze_safe::Error;
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::{KERNELS, count_up};

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

fn is_pending(future: impl Future) -> bool {
    pin!(future)
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
}

fn send<F: Future + Send>(future: F) -> F {
    future
}

in_both_modes!(
    fn whole_job_runs_as_one_send_future(gpu: &Gpu) {
        pollster::block_on(send(async {
            let add = gpu
                .context
                .module_async(&gpu.spirv(KERNELS))
                .await?
                .kernel("add")?;
            let (stream, host) = (&gpu.stream, gpu.context.host_buffer::<u32>(4)?);
            let data = stream.upload_async(&count_up(4)).await?;
            stream.ready().await?;
            stream.launch(&add, 4, (&data, 1u32))?;
            stream.record()?.wait_async().await?;
            stream.checkpoint_async(&[&data]).await?;
            gpu.assert_values(&stream.download_async(&data).await?, &[1, 2, 3, 4]);

            let spare = gpu.context.device_buffer_async::<u32>(4).await?;
            stream.write_async(&spare, &[5; 4]).await?;
            let mut recorder = gpu.context.recorder();
            recorder.copy(&spare, &host)?;
            let queue = gpu.context.queue()?;
            queue
                .submit_async(&recorder.finish()?)
                .await?
                .wait_async()
                .await?;
            queue.synchronize_async().await?;
            let mut guard = host.write_async().await?;
            stream
                .read_async(&data.slice(..2)?, &mut guard[..2])
                .await?;
            drop(guard);
            gpu.assert_values(&host.read_async().await?, &[1, 2, 5, 5]);
            gpu.runtime.recover_async().await?;
            stream.synchronize_async().await
        }))?;
    }

    fn allocating_loading_and_trimming_run_as_one_send_future(gpu: &Gpu) {
        let binary = gpu.context.module(&gpu.spirv(KERNELS))?.native_binary();
        pollster::block_on(send(async {
            let add = gpu
                .context
                .native_module_async(&binary)
                .await?
                .kernel("add")?;
            let host = gpu.context.host_buffer_async::<u32>(4).await?;
            let shared = gpu.context.shared_buffer_async::<u32>(4).await?;
            let device = gpu.context.unzeroed_device_buffer_async::<u32>(4).await?;
            gpu.stream
                .write_with_async(&host, |_, piece| {
                    piece.fill(2);
                    Ok(())
                })
                .await?;
            gpu.stream.copy(&host, &device)?;
            gpu.stream.launch(&add, 4, (&device, 1u32))?;
            gpu.stream.copy(&device, &shared)?;
            gpu.assert_values(&shared.read_async().await?, &[3; 4]);
            drop((host, shared, device));
            gpu.context.trim_async().await
        }))?;
        assert_eq!(gpu.context.memory_usage()?.reserved, 0);
        drop(gpu.context.device_buffer::<u32>(4)?);
        gpu.context.trim_timeout(Duration::MAX)?;
        assert_eq!(gpu.context.memory_usage()?.reserved, 0);
    }

    fn file_is_written_to_a_buffer_by_a_send_future(gpu: &Gpu) {
        let (file, data) = (
            tempfile::NamedTempFile::new().unwrap(),
            gpu.context.device_buffer::<u8>(3)?,
        );
        std::fs::write(&file, [1, 2, 3, 4, 5]).unwrap();
        let write_from = |offset| {
            pollster::block_on(send(gpu.stream.write_file_async(
                &data,
                file.path(),
                offset,
            )))
        };
        write_from(1)?;
        assert_error!(write_from(3), Error::File { .. }, "too few");
        gpu.assert_values(&gpu.stream.download(&data)?, &[2, 3, 4]);
    }

    fn replay_and_checkpoint_that_time_out_do_nothing(gpu: &Gpu) {
        let (data, host_event, queue) = (
            gpu.context.device_buffer::<u32>(4)?,
            gpu.context.event(),
            gpu.context.queue()?,
        );
        let mut recorder = gpu.context.recorder();
        recorder.launch(&gpu.kernel(KERNELS, "add")?, 4, (&data, 1u32))?;
        let list = recorder.finish()?;
        let promise = host_event.promise()?;
        queue.wait(&host_event)?;
        queue.submit_timeout(&list, Duration::MAX)?;
        assert_error!(
            queue.submit_timeout(&list, Duration::ZERO),
            Error::Timeout { .. }
        );
        assert_error!(
            gpu.stream.checkpoint_timeout(&[&data], Duration::ZERO),
            Error::Timeout { .. }
        );
        promise.signal();
        gpu.stream.checkpoint_timeout(&[&data], Duration::MAX)?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[1; 4]);
    }

    fn pending_future_is_woken_once_and_only_when_done(gpu: &Gpu) {
        let host_event = gpu.context.event();
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        let wakes = Arc::new(Wakes::default());
        let waker = Waker::from(Arc::clone(&wakes));
        let mut future = pin!(gpu.stream.synchronize_async());
        assert!(
            future
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        std::thread::sleep(Duration::from_millis(30));
        assert_eq!(wakes.0.load(Ordering::SeqCst), 0);
        promise.signal();
        while wakes.0.load(Ordering::SeqCst) == 0 {
            std::thread::yield_now();
        }
        assert!(future.poll(&mut Context::from_waker(&waker)).is_ready());
        assert_eq!(wakes.0.load(Ordering::SeqCst), 1);
    }

    fn dropped_futures_and_time_outs_harm_nothing(gpu: &Gpu) {
        let (data, host_event) = (gpu.stream.upload(&count_up(100_000))?, gpu.context.event());
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        let mut into = vec![7; data.len()];
        assert!(is_pending(gpu.stream.read_async(&data, &mut into)));
        assert!(is_pending(gpu.stream.synchronize_async()));
        assert!(is_pending(
            gpu.stream
                .download_async(&gpu.context.device_buffer::<u8>(9)?)
        ));
        assert_error!(
            gpu.stream.download_timeout(&data, Duration::ZERO),
            Error::Timeout { .. }
        );
        assert_error!(
            gpu.stream.read_timeout(&data, &mut into, Duration::ZERO),
            Error::Timeout { .. }
        );
        promise.signal();
        gpu.assert_values(
            &gpu.stream.download_timeout(&data, Duration::MAX)?,
            &count_up(100_000),
        );
        assert!(into.iter().all(|&it| it == 7));
    }

    fn write_that_is_dropped_halfway_leaves_no_partial_data_to_read(gpu: &Gpu) {
        // This is more than a stream may have in flight, however it is split into chunks.
        let (data, host_event) = (
            gpu.context.device_buffer::<u8>(32 << 20)?,
            gpu.context.event(),
        );
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        assert!(is_pending(
            gpu.stream.write_async(&data, &vec![1; data.len()])
        ));
        promise.signal();
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "has not been finished"
        );
    }

    fn waker_that_panics_holds_up_no_other_wait(gpu: &Gpu) {
        struct Panicking;

        impl Wake for Panicking {
            fn wake(self: Arc<Self>) {
                std::panic::resume_unwind(Box::new(()));
            }
        }

        let (host_event, waker) = (gpu.context.event(), Waker::from(Arc::new(Panicking)));
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        let (mut done, mut signalled) = (
            pin!(gpu.stream.synchronize_async()),
            pin!(host_event.wait_async()),
        );
        assert!(
            done.as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        assert!(
            signalled
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        promise.signal();
        let data = gpu.stream.upload(&count_up(1 << 18))?;
        gpu.assert_values(
            &gpu.stream
                .download_timeout(&data, Duration::from_secs(60))?,
            &count_up(1 << 18),
        );
        gpu.runtime.health()?;
    }
);
