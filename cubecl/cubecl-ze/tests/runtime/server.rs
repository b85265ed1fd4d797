//! Launches, memory, profiling and devices.

use std::fs;
use std::time::Duration;

use cubecl::MemoryScope;
use cubecl::bytes::Bytes;
use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl::server::Handle;
use cubecl::tune::{LocalTuner, Tunable, TunableSet};
use cubecl_ze::{InitError, ZeDevice, ZeServer};
use ze_safe::DriverChoice;

use crate::{
    Device, ONE_CUBE, assert_mentions, cache_folder, is_on_a_card, slice, with_the_worker_stopped,
};

/// Steps a random number generator, and then writes the number of steps.
#[cube(launch)]
fn spin(steps: u32, output: &mut [u32]) {
    for _ in 0..steps {
        output[1] = output[1] * 1664525 + 1013904223;
    }
    output[0] = steps;
}

fn launch_spin(client: &Client, steps: u32, output: &Handle) {
    spin::launch(
        client,
        ONE_CUBE,
        CubeDim::new_single(),
        steps,
        slice::<u32>(output),
    );
}

fn context(device: &Device) -> ze_safe::Context {
    let tensor = device.get_resource::<ZeServer>(device.empty(4)).unwrap();
    tensor.resource().context().clone()
}

#[test]
fn a_launch_neither_waits_for_the_worker_nor_allocates() {
    let device = Device::get();
    let (context, output) = (context(&device), device.upload(&[0u32; 2]));
    launch_spin(&device, 0, &output);
    block_on(device.sync()).unwrap();
    let before = context.memory_usage().unwrap();

    with_the_worker_stopped(&device, || {
        (1..=50).for_each(|steps| launch_spin(&device, steps, &output));
    });
    assert_eq!(context.memory_usage().unwrap(), before);
    assert_eq!(device.download::<u32>(&output).unwrap()[0], 50);
}

#[test]
fn dropped_tensors_are_reused_and_then_released() {
    const SIZE: u64 = 1 << 20;
    let device = Device::get();
    let reserved = |context: &ze_safe::Context| context.memory_usage().unwrap().reserved;
    let context = context(&device);
    device.memory_cleanup().unwrap();
    let before = reserved(&context);
    for _ in 0..100 {
        device.empty(SIZE as usize);
    }
    device.flush().unwrap();
    assert!((SIZE..=3 * SIZE).contains(&(reserved(&context) - before)));

    let kept = device.empty(64);
    assert_eq!(
        device
            .memory_report(MemoryScope::Device)
            .usage()
            .bytes_in_use,
        64
    );
    drop(kept);
    device.memory_cleanup().unwrap();
    assert_eq!(reserved(&context), before);
}

#[test]
fn a_read_sees_no_later_write() {
    let device = Device::get();
    // The larger is read without staging.
    for len in [4, 17 << 20] {
        let tensor = device.create_from_slice(&vec![1; len]);
        let read = device.read_async(vec![tensor.clone()]);
        device.write(&tensor, Bytes::from_bytes_vec(vec![2; len]));
        device.flush().unwrap();
        assert!(*block_on(read).unwrap()[0] == *vec![1; len]);
    }
}

#[test]
fn a_copy_that_does_not_fit_is_an_error() {
    let device = Device::get();
    let tensor = device.upload(&[0u32; 4]);
    let strided = tensor.clone().copy_descriptor([2].into(), [2].into(), 4);
    assert_mentions(&device.read_tensor(vec![strided]).unwrap_err(), "strides");
    device.write(&tensor, Bytes::from_elems(vec![0u32; 5]));
    let error = device.download::<u32>(&tensor).unwrap_err();
    assert_mentions(&error, "cannot copy 20 bytes with a handle of 16");
}

#[test]
fn a_profile_holds_the_time_of_its_own_kernels() {
    let device = Device::get();
    let output = device.upload(&[0u32; 2]);
    let close = |window| {
        block_on(device.profile_end(window).unwrap().resolve())
            .unwrap()
            .duration()
    };
    let outer = device.profile_start().unwrap();
    let parts = [0, 1, 2].map(|launches| {
        let window = device.profile_start().unwrap();
        (0..launches).for_each(|_| launch_spin(&device, 1000, &output));
        close(window)
    });
    assert_eq!(parts.map(|it| it.is_zero()), [true, false, false]);
    assert_eq!(close(outer), parts.iter().sum::<Duration>());

    let failed = device.profile(
        || launch_spin(&device, 1, &device.empty(1 << 50)),
        "failing",
    );
    assert!(failed.is_err());
}

#[test]
fn the_autotuner_picks_the_faster_kernel_and_passes_over_a_failing_one() {
    static TUNER: LocalTuner<String, String> = LocalTuner::new("spin");
    type Inputs = (Client, Handle);
    let candidate = |name, steps, fails| {
        Tunable::<String, Inputs, ()>::new(name, move |(client, output): Inputs| {
            let output = if fails { client.empty(1 << 50) } else { output };
            launch_spin(&client, steps, &output);
            Ok::<(), String>(())
        })
    };
    let device = Device::get();
    let id = String::from("device");
    let candidates = TUNER.init(&id, move || {
        TunableSet::new_cloning_inputs(|_: &Inputs| String::from("key"))
            .with(candidate("failing", 0, true))
            .with(candidate("slow", 200_000, false))
            .with(candidate("fast", 1, false))
    });
    let output = device.upload(&[0u32; 2]);
    TUNER.execute(&id, &device, candidates, (device.clone(), output.clone()));
    assert_eq!(device.download::<u32>(&output).unwrap()[0], 1);
}

#[test]
fn a_kernel_is_built_once_and_goes_into_the_cache_of_native_binaries() {
    #[cube(launch)]
    fn cached(output: &mut [u32]) {
        output[0] = 7;
    }

    let device = Device::get();
    let entries = || {
        fs::read_dir(cache_folder()).map_or(0, |folder| {
            let sizes = folder.map(|entry| entry.unwrap().metadata().unwrap().len());
            sizes.filter(|&size| size > 0).count()
        })
    };
    let before = entries();
    for _ in 0..2 {
        let output = device.empty(4);
        cached::launch(
            &device,
            ONE_CUBE,
            CubeDim::new_single(),
            slice::<u32>(&output),
        );
        assert_eq!(device.download::<u32>(&output).unwrap(), [7]);
        assert_eq!(entries(), before + 1);
    }
}

#[test]
fn each_device_has_its_own_client() {
    let device = Device::get();
    let error = cubecl_ze::client_on(ZeDevice::nth(9)).err().unwrap();
    assert!(matches!(error, ze_safe::Error::NoDevice { .. }), "{error}");
    if is_on_a_card() {
        return println!("skipped: a virtual card has one device");
    }
    let second = cubecl_ze::client_on(ZeDevice::nth(1)).unwrap();
    assert_eq!(second.properties().identity.name, "ze-cpu 1");
    let first = device.upload(&[0u32; 2]);
    let moved = device
        .clone()
        .to_client(first.clone(), &second, u32::elem_type_native());
    launch_spin(&second, 5, &moved);
    assert_eq!(u32::from_bytes(&second.read_one(moved).unwrap())[0], 5);
    assert!(cubecl_ze::checkpoint(&second, [&first]).is_err());
}

#[test]
fn init_refuses_a_second_runtime_and_one_with_no_worker() {
    let _device = Device::get();
    let again = cubecl_ze::init(cubecl_ze::runtime().unwrap().clone());
    assert_eq!(again, Err(InitError::AlreadyStarted));
    let in_process = ze_safe::Runtime::builder().driver(DriverChoice::Cpu).load();
    assert_eq!(
        cubecl_ze::init(in_process.unwrap()),
        Err(InitError::NoWorker)
    );
}
