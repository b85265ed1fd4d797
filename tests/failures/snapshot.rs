//! Compares error messages with the files under `snapshots`. `ZE_UPDATE_SNAPSHOTS=1` rewrites those
//! files.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ze_safe::Error;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/failures/snapshots")
}

/// Checks an error's message, ignoring the parts that change with each build of a driver or of this
/// test.
#[track_caller]
pub fn assert_message(name: &str, error: &Error) {
    let mut message = format!("{error}\n");
    if let Some(report) = error.report() {
        for frame in &report.backtrace {
            let library = frame
                .library
                .split_once(".so")
                .map_or("…".into(), |it| format!("{}.so…", it.0));
            message = message.replace(&frame.to_string(), &format!("{library}+0x…"));
        }
        // A wait makes several calls, and timing decides which of them finds the device lost.
        if let (Error::DeviceLost(_), Some(call)) = (error, &report.call) {
            assert!(call.starts_with("ze"), "{error}");
            message = message.replace(call, "zeCommandListHostSynchronize");
        }
        // The kernel's log names the worker by its thread and its process id.
        for line in &report.kernel_log {
            message = message.replace(line, &without_task(line));
        }
        if let Some(driver) = &report.driver {
            message = message.replace(&format!("driver {driver}"), "driver …");
        }
        if let Some(device) = report.device.as_ref().filter(|it| it.starts_with("Intel")) {
            message = message.replace(device, "Intel(R) …");
        }
    }
    let path = folder().join(format!("{name}.txt"));
    if env::var_os("ZE_UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, &message).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    assert!(
        message == expected,
        "the message is\n{message}\nand {name}.txt has\n{expected}"
    );
}

/// Replaces `NAME[ID]` or `NAME [ID]` in one of i915's lines about a hang.
fn without_task(line: &str) -> String {
    let (start, text) = line.split_once("[drm] ").unwrap_or(("", line));
    match (text.split_once(", in "), text.split_once("] context reset")) {
        (Some((hang, _)), _) => format!("{start}[drm] {hang}, in … […]"),
        (_, Some((_, reason))) => format!("{start}[drm] …[…] context reset{reason}"),
        _ => line.to_owned(),
    }
}

#[test]
fn the_manual_shows_every_snapshot() {
    for file in fs::read_dir(folder()).unwrap() {
        let message = fs::read_to_string(file.unwrap().path()).unwrap();
        let manual = include_str!("../../docs/failures.md");
        assert!(
            manual.contains(&message),
            "docs/failures.md lacks\n{message}"
        );
    }
}
