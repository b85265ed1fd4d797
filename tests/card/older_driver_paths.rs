//! Tests the library's code paths for drivers 23.30 to 25.35, by turning off features of the
//! current driver with `ZE_SAFE_WITHOUT`.

use ze_safe::{Engine, Result};
use ze_workspace::{Gpu, Mode, Words, stir};

use crate::on_card;

const CAPABILITIES: [&str; 4] = [
    "in-order-lists",
    "list-wait",
    "device-status",
    "quick-destroy",
];

/// Passes values between two streams and a queue, which all have to keep their order.
fn relay(gpu: &Gpu) -> Result<()> {
    let (words, copies) = (Words::new(gpu)?, gpu.context.stream_on(Engine::Copy)?);
    let (queue, buffer) = (gpu.context.queue()?, gpu.stream.upload(&[0u32; 64])?);
    let mut recorder = gpu.context.recorder();
    recorder.launch(&words.stir, 64, (&buffer, 1u32))?;
    recorder.launch(&words.stir, 64, (&buffer, 2u32))?;
    let list = recorder.finish()?;
    for value in 0..4 {
        let stream = gpu.context.stream()?;
        copies.write(&buffer, &[value; 64])?;
        stream.launch(&words.stir, 64, (&buffer, 3u32))?;
        stream.launch(&words.stir, 64, (&buffer, 4u32))?;
        queue.submit(&list)?;
        let expected = [3, 4, 1, 2].into_iter().fold(value, stir);
        gpu.assert_values(&copies.download(&buffer)?, &[expected; 64]);
    }
    Ok(())
}

#[test]
fn every_combination_of_paths_keeps_work_in_order() {
    on_card(&[("ZE_CARD_DELAY_US", "1000")], || {
        for combination in 0..1 << CAPABILITIES.len() {
            let names = CAPABILITIES.iter().enumerate();
            let names = names.filter(|(bit, _)| combination >> bit & 1 == 1);
            let without = names.map(|(_, name)| *name).collect::<Vec<_>>().join(",");
            println!("without {without}");
            let runtime = ze_isolate::Builder::new()
                .env("ZE_SAFE_WITHOUT", without)
                .spawn()?;
            relay(&Gpu::of(runtime.clone())?)?;
            runtime.shutdown()?;
        }
        Ok(())
    });
}

#[test]
fn printf_comes_out_at_the_next_wait_without_in_order_lists() {
    let output = on_card(&[("ZE_SAFE_WITHOUT", "in-order-lists")], || {
        let gpu = Gpu::new(Mode::InProcess)?;
        let greet = gpu.kernel("greet", "greet")?;
        gpu.stream.launch(&greet, 1, (7u32,))?;
        gpu.stream.synchronize()?;
        println!("the wait is over");
        Ok(())
    });
    let expected = "hello 7 from a kernel\nthe wait is over";
    assert!(output.is_none_or(|it| it.contains(expected)));
}
