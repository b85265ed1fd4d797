//! Checks that dropping unfinished futures loses no reply and leaks nothing.

use std::pin::Pin;
use std::task::{self, Waker};
use std::thread;

use fastrand::Rng;
use ze_safe::Result;
use ze_workspace::{
    Gpu, Mode, Words, alone, assert_live_objects, live_objects, scaled, seed, stir,
};

use crate::support::start;

/// How many futures are in progress at once.
const POOL: usize = 16;

/// Runs a random sequence of operations on buffers of its own. Each job uses different data, so a
/// reply that is delivered to the wrong future fails an assertion.
async fn job(gpu: &Gpu, words: &Words, mut rng: Rng) -> Result<()> {
    let (
        Gpu {
            context, stream, ..
        },
        tag,
    ) = (gpu, rng.u32(..));
    let len = match rng.u8(..200) {
        0 => rng.usize(70_000..200_000),
        _ => rng.usize(1..400),
    };
    let mut expected = vec![tag; len];
    let buffer = stream.upload_async(&expected).await?;
    stream.launch(&words.stir, 1, (&buffer, 1u32))?;
    expected[0] = stir(tag, 1);
    match rng.u16(..500) {
        0 => drop(context.module_async(&gpu.spirv("saxpy")).await?),
        1..10 => {
            let (mut recorder, queue) = (context.recorder(), context.queue()?);
            recorder.fill(&buffer, !tag)?;
            let list = recorder.finish()?;
            queue.submit_async(&list).await?;
            queue.submit_async(&list).await?.wait_async().await?;
            expected = vec![!tag; len];
        }
        10..20 => context.trim()?,
        20..100 => stream.synchronize_async().await?,
        100..180 => stream.record()?.wait_async().await?,
        180..220 => stream.checkpoint_async(&[&buffer]).await?,
        220..340 => {
            let host = context.host_buffer(len)?;
            stream.copy(&buffer, &host)?;
            assert!(*host.read_async().await? == expected);
            host.write_async().await?[0] = tag;
            expected[0] = tag;
            stream.copy(&host, &buffer)?;
        }
        _ => {}
    }
    assert!(stream.download_async(&buffer).await? == expected);
    Ok(())
}

/// Runs jobs until `count` of them have been dropped unfinished. Returns how many ran to
/// completion.
fn drop_futures(gpu: &Gpu, count: usize) -> Result<usize> {
    let (words, mut rng) = (Words::new(gpu)?, Rng::with_seed(seed()));
    let mut pool: Vec<Pin<Box<dyn Future<Output = Result<()>>>>> = Vec::new();
    let (mut dropped, mut finished) = (0, 0);
    while dropped < count {
        pool.resize_with(POOL, || {
            let mut job = Box::pin(job(gpu, &words, rng.fork()));
            // Poll once now, so that no job is dropped before it has started.
            let first = job
                .as_mut()
                .poll(&mut task::Context::from_waker(Waker::noop()));
            match first {
                task::Poll::Ready(result) => Box::pin(async { result }),
                task::Poll::Pending => job,
            }
        });
        let mut job = pool.swap_remove(rng.usize(..POOL));
        if rng.u8(..16) == 0 {
            pollster::block_on(job)?;
            finished += 1;
            continue;
        }
        match job
            .as_mut()
            .poll(&mut task::Context::from_waker(Waker::noop()))
        {
            task::Poll::Ready(result) => result.map(|()| finished += 1)?,
            task::Poll::Pending if rng.bool() => dropped += 1,
            task::Poll::Pending => pool.push(job),
        }
        if rng.u8(..64) == 0 {
            thread::yield_now();
        }
    }
    Ok(finished)
}

fn check(mode: Mode) {
    alone(&[("ZE_CPU_STRICT", "1")], || {
        let runtime = start(mode).runtime;
        let count = || live_objects(&runtime).unwrap();
        let (baseline, gpu) = (count(), Gpu::of(runtime.clone()).unwrap());
        let dropped = scaled(2000, 100_000);
        let finished = drop_futures(&gpu, dropped).unwrap();
        println!("{dropped} futures dropped, {finished} finished");
        assert!(finished > dropped / 50);

        gpu.context.trim().unwrap();
        let usage = gpu.context.memory_usage().unwrap();
        assert_eq!((usage.in_use, usage.reserved), (0, 0));
        drop(gpu);
        assert_live_objects(&baseline, count);
    });
}

#[test]
fn dropped_futures_lose_no_reply_and_leak_nothing_in_process() {
    check(Mode::InProcess);
}

#[test]
fn dropped_futures_lose_no_reply_and_leak_nothing_isolated() {
    check(Mode::Isolated);
}
