//! Batches and overlapping replays, through Intel's driver.

use std::time::Duration;

use ze_safe::Result;
use ze_workspace::{CardCounts, Gpu, Mode, Words, skip, stall_worker, stir};

use crate::{KERNELS, card, in_both_modes, on_card};

/// Runs `launch` in backlogs until one has been batched, and returns how often it ran. Under i915,
/// the library first has to learn that the kernel is short.
fn until_batched(gpu: &Gpu, mut launch: impl FnMut(u32) -> Result<()>) -> Result<u32> {
    let (before, mut launches) = (CardCounts::of(&gpu.stream)?, 0);
    while CardCounts::of(&gpu.stream)?.since(before).long_submissions < 3 {
        assert!(launches < 5000, "no batch was made");
        stall_worker(&gpu.stream, Duration::from_millis(20))?;
        (launches..launches + 100).try_for_each(&mut launch)?;
        launches += 100;
    }
    Ok(launches)
}

fn with_batches(
    variables: &[(&str, &str)],
    test: impl FnOnce(&Gpu) -> Result<()>,
) -> Option<String> {
    if card().is_some_and(|it| it == "old") {
        skip("driver 22.43 gets no batches");
        return None;
    }
    on_card(variables, || test(&Gpu::new(Mode::Isolated)?))
}

#[test]
fn batches_keep_their_order_with_timed_launches_and_the_copy_engine() {
    with_batches(&[("ZE_CARD_DELAY_US", "200")], |gpu| {
        let (words, copies) = (
            Words::new(gpu)?,
            gpu.context.stream_on(ze_safe::Engine::Copy)?,
        );
        let (buffer, copy) = (gpu.stream.upload(&[0u32])?, gpu.stream.upload(&[0u32])?);
        let launches = until_batched(gpu, |n| match n % 100 {
            40 => gpu
                .stream
                .launch_timed(&words.stir, 1, (&buffer, n))
                .map(drop),
            80 => {
                copies.copy(&buffer, &copy)?;
                gpu.stream.launch(&words.stir, 1, (&buffer, n))
            }
            _ => gpu.stream.launch(&words.stir, 1, (&buffer, n)),
        })?;
        assert_eq!(gpu.stream.download(&buffer)?, [(0..launches).fold(0, stir)]);
        assert_eq!(copies.download(&copy)?, [(0..launches - 20).fold(0, stir)]);
        Ok(())
    });
}

#[test]
fn printf_of_batches_is_complete_and_in_order_at_the_next_wait() {
    let output = with_batches(&[("ZE_CARD_DELAY_US", "200")], |gpu| {
        let greet = gpu.kernel("greet", "greet")?;
        let launches = until_batched(gpu, |n| gpu.stream.launch(&greet, 1, (n,)))?;
        println!("the wait for {launches} is over");
        Ok(())
    });
    let Some(output) = output else { return };
    let launches = output.matches("from a kernel").count();
    let lines: String = (0..launches)
        .map(|n| format!("hello {n} from a kernel\n"))
        .collect();
    assert!(output.contains(&format!("{lines}the wait for {launches} is over")));
}

#[test]
fn every_replay_runs_although_the_list_is_still_running() {
    in_both_modes(&[("ZE_CARD_SLOW", "add=2")], |gpu| {
        let (add, counter) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        let (mut recorder, queue) = (gpu.context.recorder(), gpu.context.queue()?);
        recorder.launch(&add, 1, (&counter, 1u32))?;
        let list = recorder.finish()?;
        (0..100).try_for_each(|_| queue.submit(&list).map(drop))?;
        assert_eq!(gpu.stream.download(&counter)?, [100]);
        Ok(())
    });
}
