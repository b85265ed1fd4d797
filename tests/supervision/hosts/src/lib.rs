//! Uses `ze-isolate` as a Python extension would.

use ze_safe::{DriverChoice, Result};

/// Prints what comes of a `call`, and of a round trip through a runtime.
#[allow(unsafe_code, reason = "exported under its own name")]
#[unsafe(no_mangle)]
pub extern "C" fn ze_hosts_report() {
    println!("call: {:?}", ze_isolate::call(|n: u32| n * 2, 21));
    println!("runtime: {:?}", round_trip());
}

fn round_trip() -> Result<Vec<u8>> {
    let runtime = ze_isolate::Builder::new()
        .driver(DriverChoice::Cpu)
        .spawn()?;
    let stream = runtime.default_device()?.context()?.stream()?;
    stream.download(&stream.upload(&[1, 2, 3])?)
}
