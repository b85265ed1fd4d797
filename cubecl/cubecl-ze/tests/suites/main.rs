//! The test suites that CubeCL exports for its runtimes.
//!
//! A test there passes if it finds that the device lacks a feature, often with no word of that. So
//! each test prints a line at its first launch, by which `cargo xtask test --all` tells the two
//! apart. `expected.txt` lists the tests that launch nothing, and those that fail.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use cubecl_core::client::Client;
use cubecl_core::device::DeviceId;
use cubecl_core::ir::TargetProperties;
use cubecl_core::zspace::{Shape, Strides};
use cubecl_server::logging::{LaunchObservation, LaunchObserver};
use cubecl_server::runtime::Runtime;
use cubecl_ze::{ZeDevice, ZeRuntime, ZeServer};

mod core {
    use half::{bf16, f16};

    use super::TestRuntime;

    cubecl_core::testgen_all!(
        f32: [f16, bf16, f32, f64],
        i32: [i8, i16, i32, i64],
        u32: [u8, u16, u32, u64]
    );
    cubecl_core::testgen_launch_dynamic_count!();
    cubecl_core::testgen_complex_validation!();
}

mod standard {
    use super::TestRuntime;

    cubecl_std::testgen!();
    cubecl_std::testgen_tensor_identity!([f32, u32]);
    cubecl_std::testgen_tensor_into_contiguous!();
    cubecl_std::testgen_quantized_view!(f32);
}

/// [`ZeRuntime`], with its launches observed.
#[derive(Clone, Debug)]
struct TestRuntime;

impl Runtime for TestRuntime {
    type Server = ZeServer;
    type Device = ZeDevice;

    fn client(device: &ZeDevice) -> Client {
        static OBSERVATION: OnceLock<LaunchObservation> = OnceLock::new();
        OBSERVATION.get_or_init(|| LaunchObservation::new(Arc::new(FirstLaunch)));
        // An earlier test may have lost the device.
        cubecl_ze::recover().expect("the driver starts");
        ZeRuntime::client(device)
    }

    fn can_read_tensor(shape: &Shape, strides: &Strides) -> bool {
        ZeRuntime::can_read_tensor(shape, strides)
    }

    fn target_properties() -> TargetProperties {
        ZeRuntime::target_properties()
    }

    fn enumerate_devices(type_id: u16) -> Vec<DeviceId> {
        ZeRuntime::enumerate_devices(type_id)
    }
}

struct FirstLaunch;

impl LaunchObserver for FirstLaunch {
    fn launched(&self, _kernel: &'static str) {
        thread_local!(static HAS_LAUNCHED: Cell<bool> = const { Cell::new(false) });
        if !HAS_LAUNCHED.replace(true) {
            println!("launched a kernel");
        }
    }
}
