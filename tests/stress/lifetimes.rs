//! Checks that we avoid orders of destruction that the specification allows but that crash Intel's
//! driver.

use std::fs;

use tempfile::NamedTempFile;
use ze_safe::Result;
use ze_workspace::{Gpu, eventually};

use crate::support::builder;

/// In Intel's driver, an event keeps a pointer to the list that signalled it, and a reset writes
/// through that pointer.
#[test]
fn list_is_destroyed_only_after_the_event_that_it_signalled_is_reset() -> Result<()> {
    let trace = NamedTempFile::new().unwrap();
    let gpu = Gpu::of(builder().env("ZE_CPU_TRACE", trace.path()).spawn()?)?;
    let (stream, buffer) = (gpu.context.stream()?, gpu.context.device_buffer(8)?);
    stream.fill(&buffer, 1u32)?;
    stream.record()?.wait()?;
    drop(stream);

    let calls = || fs::read_to_string(trace.path()).unwrap();
    assert!(eventually(|| {
        gpu.context.trim().unwrap();
        calls().contains("zeCommandListDestroy")
    }));
    let calls = calls();
    let (before, _) = calls.split_once("zeCommandListDestroy").unwrap();
    let (_, since_signal) = before.rsplit_once("zeCommandListAppendBarrier").unwrap();
    assert!(since_signal.contains("zeEventHostReset"), "{calls}");
    Ok(())
}
