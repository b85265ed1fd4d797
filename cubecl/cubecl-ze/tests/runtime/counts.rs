//! Launches whose cube count is in a buffer.

use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl::server::Handle;

use crate::{Device, assert_mentions, slice, with_the_worker_stopped};

/// The last unit of all writes the cube count, and the number of units.
#[cube(launch)]
fn report_count(output: &mut [u32]) {
    if ABSOLUTE_POS + 1 == CUBE_COUNT * CUBE_DIM as usize {
        output[0] = CUBE_COUNT_X;
        output[1] = CUBE_COUNT_Y;
        output[2] = CUBE_COUNT_Z;
        output[3] = ABSOLUTE_POS as u32 + 1;
    }
}

/// Launches `report_count` with 10 units in each cube.
pub fn launch(device: &Device, count: &Handle, output: &Handle) {
    let count = CubeCount::Dynamic(count.clone().binding());
    report_count::launch(device, count, CubeDim::new_2d(2, 5), slice::<u32>(output));
}

#[test]
fn a_kernel_decides_the_next_count_with_no_wait_for_the_worker() {
    let device = Device::get();
    let (one, count) = (device.upload(&[1u32]), device.upload(&[9u32, 0, 3, 4, 9]));
    let (count, output) = (count.offset_start(4), device.upload(&[0u32; 4]));
    launch(&device, &count, &output);
    device.increment(&one, &output);
    assert_eq!(device.download::<u32>(&output).unwrap(), [2, 0, 0, 0]);

    with_the_worker_stopped(&device, || {
        device.increment(&one, &count);
        launch(&device, &count, &output);
    });
    assert_eq!(device.download::<u32>(&output).unwrap(), [2, 3, 4, 240]);
}

#[test]
fn only_a_count_above_zero_clears_the_failure_of_an_output() {
    let device = Device::get();
    let output = device.upload(&[0u32; 4]);
    device.increment(&output, &output);
    launch(&device, &device.upload(&[1u32; 2]), &output);
    launch(&device, &device.upload(&[1u32, 1, 0]), &output);
    let error = device.download::<u32>(&output).unwrap_err();
    assert_mentions(&error, "a cube count has to be three `u32`s");

    let (some, none) = (device.upload(&[3u32, 1, 2]), device.upload(&[0u32, 1, 1]));
    with_the_worker_stopped(&device, || {
        launch(&device, &some, &output);
        launch(&device, &none, &output);
        device.increment(&some, &none);
    });
    assert_eq!(device.download::<u32>(&output).unwrap(), [3, 1, 2, 60]);
}

#[test]
fn a_count_above_zero_clears_no_failure_that_comes_after_it() {
    let device = Device::get();
    let (short, good) = (device.upload(&[1u32; 2]), device.upload(&[1u32; 3]));
    let output = device.upload(&[0u32; 4]);
    for count in [&short, &good, &short] {
        launch(&device, count, &output);
    }
    assert_mentions(&device.download::<u32>(&output).unwrap_err(), "three");
}

#[test]
fn a_launch_is_skipped_until_a_read_shows_that_its_input_was_repaired() {
    let device = Device::get();
    let (input, output) = (device.upload(&[0u32; 4]), device.upload(&[0u32]));
    launch(&device, &device.upload(&[1u32; 2]), &input);
    launch(&device, &device.upload(&[5u32, 1, 1]), &input);
    device.increment(&input, &output);
    assert_mentions(&device.download::<u32>(&output).unwrap_err(), "skipped");

    device.increment(&input, &output);
    assert_eq!(device.download::<u32>(&output).unwrap(), [6]);
}

#[test]
fn a_kernel_that_overwrites_its_count_goes_on_seeing_the_old_one() {
    let device = Device::get();
    let both = device.upload(&[2u32, 3, 4, 0]);
    let launch = |both: &Handle| {
        let count = CubeCount::Dynamic(both.clone().binding());
        let output = slice::<u32>(&both.clone().offset_start(4));
        overwrite::launch(&device, count, CubeDim::new_single(), output);
    };
    launch(&device.upload(&[1u32; 4]));
    with_the_worker_stopped(&device, || launch(&both));
    assert_eq!(device.download::<u32>(&both).unwrap(), [2, 7, 4, 3]);

    #[cube(launch)]
    fn overwrite(output: &mut [u32]) {
        if CUBE_POS_X + CUBE_POS_Y + CUBE_POS_Z == 0 {
            output[0] = 7;
            output[2] = CUBE_COUNT_Y;
        }
    }
}

#[test]
fn a_profile_includes_a_launch_whose_count_is_in_a_buffer() {
    let device = Device::get();
    let (count, output) = (device.upload(&[2u32, 1, 1]), device.empty(16));
    let window = device.profile_start().unwrap();
    launch(&device, &count, &output);
    let ticks = block_on(device.profile_end(window).unwrap().resolve());
    assert!(!ticks.unwrap().duration().is_zero());
    assert_eq!(device.download::<u32>(&output).unwrap(), [2, 1, 1, 20]);
}
