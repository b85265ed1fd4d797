//! What the card doesn't know stops the process, and is named.

use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use crate::drm::Device;
use crate::{ALL, needs};

const IN_CHILD: &str = "ZE_TEST_EXPECTS_A_STOP";

/// Runs the calling test again, with a record of stops of its own, since one in the real record
/// would fail the whole run.
fn assert_stops(reason: &str, offend: impl FnOnce(Device)) {
    if !needs(ALL) {
        return;
    }
    if env::var_os(IN_CHILD).is_some() {
        return offend(Device::open());
    }
    let record = tempfile::NamedTempFile::new().unwrap();
    let script = r#"mount --bind "$0" /dev/ze-card/stopped && exec "$@""#;
    let child = Command::new("unshare")
        .args(["--mount", "sh", "-c", script])
        .args([record.path(), &env::current_exe().unwrap()])
        .args([thread::current().name().unwrap(), "--exact"])
        .env(IN_CHILD, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&child.stderr);
    assert_eq!(child.status.code(), Some(70), "{printed}");
    assert!(printed.contains(reason), "{printed}");
    assert!(fs::read_to_string(record.path()).unwrap().contains(reason));
}

#[test]
fn unknown_ioctl_stops_the_process() {
    assert_stops("unknown ioctl 0xc008649f", |device| {
        let _ = device.ioctl(0x5f, 0u64);
    });
}

#[test]
fn known_ioctl_with_another_size_stops_the_process() {
    // Both kernel drivers have an ioctl of this number.
    assert_stops("unknown ioctl 0xc0016446", |device| {
        let _ = device.ioctl(0x06, 0u8);
    });
}

#[test]
fn unknown_command_stops_the_process() {
    const PRIMITIVE_3D: u32 = 0x7b00_0005;
    assert_stops("unknown GPU command 0x7b000005", |device| {
        device.submit(&[PRIMITIVE_3D], &[]).unwrap();
        thread::sleep(Duration::from_secs(30));
    });
}
