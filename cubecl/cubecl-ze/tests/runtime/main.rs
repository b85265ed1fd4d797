//! Tests of what CubeCL's own suites don't cover. They run on the CPU device, or on a virtual card
//! under `cargo xtask with-card`.

mod counts;
mod crashes;
mod kernels;
mod matrices;
mod server;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{env, fs};

use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl::server::{Handle, ServerError};
use rustix::process::{Pid, Signal, kill_process};
use ze_safe::DriverChoice;

/// Makes the compiler crash at its first build in the next build worker, on the CPU device.
static BREAK_THE_COMPILER: AtomicBool = AtomicBool::new(false);

/// A client that no other test is using. The tests share one driver, which some of them kill.
struct Device {
    client: Client,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Device {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Device {
    fn get() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        static START: Once = Once::new();
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        START.call_once(|| {
            let driver = match is_on_a_card() {
                true => DriverChoice::System,
                false => DriverChoice::Cpu,
            };
            _ = fs::remove_dir_all(cache_folder());
            let builder = ze_isolate::Builder::new().driver(driver);
            let builder = builder.cache(Some(cache_folder())).on_start(|start| {
                if start.is_for_builds() && BREAK_THE_COMPILER.swap(false, Ordering::Relaxed) {
                    start.env("ZE_CPU_FAULTS", "zeModuleCreate=segv");
                }
            });
            cubecl_ze::init(builder.spawn().unwrap()).unwrap();
        });
        cubecl_ze::recover().unwrap();
        let client = cubecl_ze::client().unwrap();
        Self { client, _turn }
    }

    fn upload<T: CubeElement>(&self, values: &[T]) -> Handle {
        self.create_from_slice(T::as_bytes(values))
    }

    fn download<T: CubeElement>(&self, handle: &Handle) -> Result<Vec<T>, ServerError> {
        Ok(T::from_bytes(&self.read_one(handle.clone())?).to_vec())
    }

    /// Launches `output = input + 1` on one `u32`.
    fn increment(&self, input: &Handle, output: &Handle) {
        let (input, output) = (slice::<u32>(input), slice::<u32>(output));
        increment::launch(self, ONE_CUBE, CubeDim::new_single(), input, output);
    }
}

const ONE_CUBE: CubeCount = CubeCount::Static(1, 1, 1);

#[cube(launch)]
fn increment(input: &[u32], output: &mut [u32]) {
    output[0] = input[0] + 1;
}

/// All of a handle, as an argument.
fn slice<T>(handle: &Handle) -> BufferArg {
    let len = handle.size_in_used() as usize / size_of::<T>();
    // SAFETY: the length comes from the handle's size.
    unsafe { BufferArg::from_raw_parts(handle.clone(), len) }
}

fn is_on_a_card() -> bool {
    env::var_os("ZE_CARD").is_some()
}

fn cache_folder() -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("native-binaries")
}

fn signal_the_worker(signal: Signal) {
    let worker = cubecl_ze::runtime().unwrap().worker_id().unwrap();
    kill_process(Pid::from_raw(worker as i32).unwrap(), signal).unwrap();
}

/// Fails if `work` needs a reply from the worker. Its kernels have to be built already.
fn with_the_worker_stopped(device: &Device, work: impl FnOnce()) {
    block_on(device.sync()).unwrap();
    signal_the_worker(Signal::STOP);
    work();
    let flushed = device.flush();
    signal_the_worker(Signal::CONT);
    flushed.unwrap();
}

#[track_caller]
fn assert_mentions(error: &impl ToString, words: &str) {
    let message = error.to_string();
    assert!(message.contains(words), "no {words:?} in:\n{message}");
}
