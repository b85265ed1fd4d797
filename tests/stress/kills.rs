//! Kills or stops the worker from outside, in the middle of transfers, checkpoints and recoveries.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use tokio::task::LocalSet;
use ze_safe::{Buffer, Error, Result};
use ze_workspace::{Gpu, Mode, Words, alone, eventually, scaled, seed};

use crate::support::process::{Child, ResourceUsage, children};
use crate::support::{Retry, assert_killed, builder, start, with_timeouts, with_workload_threads};

fn block_on_one_thread<T>(future: impl Future<Output = T>) -> T {
    let mut executor = tokio::runtime::Builder::new_current_thread();
    LocalSet::new().block_on(&executor.enable_time().build().unwrap(), future)
}

fn wait_for_death(gpu: &Gpu) {
    assert!(eventually(|| gpu.runtime.health().is_err()));
    assert_killed(&gpu.runtime.health().unwrap_err());
}

#[test]
fn kills_at_random_moments_give_right_data_or_crashed() {
    alone(&[], || {
        let (runtime, mut rng) = (&builder().spawn().unwrap(), Rng::with_seed(seed()));
        let check_error = &assert_killed;
        let wanted = scaled(30, 1000);
        let rounds = with_workload_threads(
            Retry {
                runtime,
                check_error,
            },
            8,
            &mut rng.fork(),
            |rounds| {
                // Kill any child process, so that builds and recoveries are interrupted too. Only
                // the main worker's restarts count towards `wanted`.
                while runtime.restarts() < wanted as u64 && rounds().is_some() {
                    // Sometimes wait for a round to finish. On a busy machine, continuous kills
                    // would otherwise leave no result to check.
                    if rng.bool() {
                        let before = rounds();
                        assert!(eventually(|| rounds() != before || before.is_none()));
                    }
                    let longest = 10_000 << rng.u8(..5);
                    sleep(Duration::from_micros(rng.u64(..longest)));
                    let worker = rng.choice(children()).and_then(Child::open);
                    worker.map(|it| it.signal(Signal::KILL));
                }
            },
        );
        println!("{} restarts, {rounds} rounds checked", runtime.restarts());
    });
}

#[test]
fn many_recoveries_at_once_cause_one_restart_for_each_death() {
    alone(&[], || {
        let (starts, is_armed) = (
            Arc::new(AtomicUsize::new(0)),
            Arc::new(AtomicBool::new(false)),
        );
        let counter = Arc::clone(&starts);
        let builder = builder().on_start(move |_| _ = counter.fetch_add(1, Relaxed));
        let gpu = Gpu::of(builder.spawn().unwrap()).unwrap();
        let (buffer, trigger) = (
            gpu.context.device_buffer(64).unwrap(),
            Arc::clone(&is_armed),
        );
        let reload = move |_, piece: &mut [u32]| {
            if trigger.swap(false, Relaxed) {
                let workers = children().into_iter().filter_map(Child::open);
                workers.for_each(|it| _ = it.signal(Signal::KILL));
            }
            piece.fill(9);
            Ok(())
        };
        gpu.stream.write_with(&buffer, reload).unwrap();

        for round in 1..=scaled(5, 200) {
            assert_eq!(gpu.stream.download(&buffer).unwrap(), [9; 64]);
            Child::worker(&gpu.runtime).signal(Signal::KILL);
            wait_for_death(&gpu);
            is_armed.store(true, Relaxed);
            block_on_one_thread(async {
                let tasks = [(); 64].map(|()| {
                    let runtime = gpu.runtime.clone();
                    tokio::spawn(async move { runtime.recover_async().await })
                });
                for task in tasks {
                    task.await.unwrap().unwrap();
                }
            });
            assert_eq!(starts.load(Relaxed), 1 + 2 * round);
        }
    });
}

/// A number of elements that takes several chunks to transfer.
const LARGE: usize = 300_000;

/// Kills the worker at a random moment during `operation`, or just before or after it, and then
/// recovers. Returns whether the operation succeeded. `duration` is an estimate of how long the
/// operation takes, which each call refines.
fn kill_during(
    gpu: &Gpu,
    rng: &mut Rng,
    duration: &mut Duration,
    operation: impl FnOnce() -> Result<()>,
) -> bool {
    let (worker, delay) = (
        Child::worker(&gpu.runtime),
        duration.mul_f64(rng.f64() * 1.5),
    );
    let result = thread::scope(|scope| {
        scope.spawn(|| {
            sleep(delay);
            worker.signal(Signal::KILL);
        });
        operation()
    });
    *duration = duration.mul_f64(if result.is_ok() { 0.6 } else { 1.3 });
    wait_for_death(gpu);
    gpu.runtime.recover().unwrap();
    result.inspect_err(assert_killed).is_ok()
}

/// Checks that all of a buffer's elements are equal, and returns their value. Returns `None` if the
/// contents were lost.
fn uniform_value(gpu: &Gpu, buffer: &Buffer<u32>) -> Option<u32> {
    match gpu.stream.download(buffer) {
        Err(Error::ContentsLost { .. }) => None,
        result => {
            let values = result.unwrap();
            assert!(values == vec![values[0]; LARGE], "a mix of old and new");
            Some(values[0])
        }
    }
}

#[test]
fn killed_checkpoint_saves_all_or_nothing() {
    let (gpu, mut rng) = (start(Mode::Isolated), Rng::with_seed(seed()));
    let [a, b] = &[(); 2].map(|()| gpu.context.device_buffer::<u32>(LARGE).unwrap());
    gpu.stream.checkpoint(&[a, b]).unwrap();
    let (mut saved, mut duration) = (0, Duration::from_millis(5));
    for new in 1..=scaled(12, 300) as u32 {
        gpu.stream.fill(a, new).unwrap();
        gpu.stream.fill(b, new).unwrap();
        if kill_during(&gpu, &mut rng, &mut duration, || {
            gpu.stream.checkpoint(&[a, b])
        }) {
            saved = new;
        }
        assert_eq!([a, b].map(|it| uniform_value(&gpu, it)), [Some(saved); 2]);
    }
}

#[test]
fn killed_upload_leaves_old_or_new_or_lost_contents() {
    const OLD: u32 = 1;
    let (gpu, mut rng) = (start(Mode::Isolated), Rng::with_seed(seed()));
    let (new, mut duration) = (vec![2u32; LARGE], Duration::from_millis(5));
    let fill = |value| {
        move |_, piece: &mut [u32]| {
            piece.copy_from_slice(&vec![value; piece.len()]);
            Ok(())
        }
    };
    for round in 0..scaled(12, 300) {
        let (stream, buffer) = (&gpu.stream, &gpu.context.device_buffer(LARGE).unwrap());
        stream.write_with(buffer, fill(OLD)).unwrap();
        let (has_checkpoint, reloads) = (round % 2 == 0, round % 4 < 2);
        if has_checkpoint {
            stream.checkpoint(&[buffer]).unwrap();
        }
        let finished = kill_during(&gpu, &mut rng, &mut duration, || {
            match reloads {
                true => stream.write_with(buffer, fill(new[0]))?,
                false => stream.write(buffer, &new)?,
            }
            stream.synchronize()
        });
        let allowed: &[_] = match (reloads, has_checkpoint, finished) {
            (true, _, true) => &[Some(new[0])],
            (true, _, false) => &[Some(OLD), Some(new[0]), None],
            (false, true, _) => &[Some(OLD)],
            (false, false, true) => &[None],
            (false, false, false) => &[Some(OLD), None],
        };
        let value = uniform_value(&gpu, buffer);
        assert!(allowed.contains(&value), "{value:?} in round {round}");
    }
}

#[test]
fn stopped_worker_with_a_full_ring_blocks_no_executor_and_is_hung() {
    const LIMIT: Duration = Duration::from_secs(3);
    alone(&[], || {
        let gpu = Gpu::of(with_timeouts(builder(), LIMIT).spawn().unwrap()).unwrap();
        let (words, data) = (Words::new(&gpu).unwrap(), vec![1u32; 1 << 20]);
        let buffer = gpu.stream.upload(&data).unwrap();
        gpu.stream.synchronize().unwrap();
        let (before, stopped) = (ResourceUsage::now(), Instant::now());
        Child::worker(&gpu.runtime).signal(Signal::STOP);

        // `ticks` counts the timer's ticks since the last launch was accepted, and `peak_kib` is
        // the highest resident memory at any tick.
        let (ticks, peak_kib) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
        let timer = {
            let (ticks, peak_kib) = (Rc::clone(&ticks), Rc::clone(&peak_kib));
            async move {
                loop {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    ticks.set(ticks.get() + 1);
                    peak_kib.set(peak_kib.get().max(ResourceUsage::now().resident_kib));
                }
            }
        };
        let (stream, target) = (gpu.stream.clone(), buffer.clone());
        let uploads = async move {
            loop {
                stream.write_async(&target, &data).await?;
            }
        };
        let launches = async {
            loop {
                gpu.stream.ready().await?;
                gpu.stream.launch(&words.stir, 1, (&buffer, 1u32))?;
                ticks.set(0);
                tokio::task::coop::consume_budget().await;
            }
        };
        let results: [Result<()>; 2] = block_on_one_thread(async {
            tokio::task::spawn_local(timer);
            let uploads = tokio::task::spawn_local(uploads);
            [launches.await, uploads.await.unwrap()]
        });

        assert!(
            results.iter().all(|it| matches!(it, Err(Error::Hung(_)))),
            "{results:?}"
        );
        assert!(stopped.elapsed() >= LIMIT);
        assert!(ticks.get() >= 5, "the timer fired {} times", ticks.get());
        let growth = peak_kib.get().saturating_sub(before.resident_kib);
        assert!(growth < 32 << 10, "memory grew by {growth} KiB");
    });
}
