//! Uses `ze-isolate` as a Python extension would.

use ze_isolate::Builder;
pub use ze_isolate::serve;
use ze_safe::{DriverChoice, Result};

/// Prints the result of a `call`, and of an upload and download through a runtime.
#[allow(unsafe_code, reason = "exported under its own name")]
// SAFETY: the name has this crate's prefix, so no other symbol has it.
#[unsafe(no_mangle)]
pub extern "C" fn ze_hosts_report() {
    println!("call: {:?}", ze_isolate::call(|n: u32| n * 2, 21));
    println!("runtime: {:?}", round_trip(Builder::new()));
}

/// Prints the result of an upload and download through a runtime whose worker is `program`.
pub fn report_with_worker(program: &str) {
    let builder = Builder::new().worker_program(program);
    println!("runtime: {:?}", round_trip(builder));
}

fn round_trip(builder: Builder) -> Result<Vec<u8>> {
    let runtime = builder.driver(DriverChoice::Cpu).spawn()?;
    let stream = runtime.default_device()?.context()?.stream()?;
    stream.download(&stream.upload(&[1, 2, 3])?)
}
