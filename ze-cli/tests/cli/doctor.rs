//! `ze doctor`, `ze info` and `ze selftest`, on the CPU device.

use crate::Shell;

#[test]
fn doctor_passes_a_device_that_works() {
    let shell = Shell::new().with_variable("ZE_SAFE_DRIVER", "cpu");
    let report = shell.ze("doctor --device 0 --json").expect(0, &[]).json();
    let checks = report["checks"].as_array().unwrap();
    let names: Vec<_> = checks.iter().map(|check| &check["name"]).collect();
    assert_eq!(names, ["device", "copy", "build", "launch"]);
    assert!(
        checks.iter().all(|check| check["status"] == "ok"),
        "{report}"
    );
}

#[test]
fn doctor_outlives_a_driver_that_crashes() {
    let with = |faults| {
        Shell::new()
            .with_variable("ZE_CPU_FAULTS", faults)
            .ze("doctor --device cpu")
    };
    with("*=segv").expect(1, &["FAIL  device", "SIGSEGV"]);
    with("zeModuleCreate=segv").expect(1, &["ok    copy", "FAIL  build", "no GPU is usable"]);
}

#[test]
fn doctor_warns_of_a_small_bar_and_of_recent_hangs_and_keeps_secrets() {
    let log = format!(
        "5,1,{},-;i915 0000:03:00.0: [drm] GPU HANG: ecode 12:1:0\n",
        u64::MAX
    );
    let shell = Shell::new()
        .with_small_bar("0000:03:00.0")
        .with_file("dev/kmsg", log)
        .with_variable("ZE_ENABLE_ALT_DRIVERS", "/absent.so")
        .with_variable("NEOReadDebugKeys", "1")
        .with_variable("ApiToken", "correct horse");
    let texts = [
        "warn  BAR",
        "turn on Resizable BAR",
        "warn  recent hangs",
        "GPU HANG",
        "FAIL  variables",
    ];
    assert!(
        !shell
            .ze("doctor")
            .expect(1, &texts)
            .stdout
            .contains("horse")
    );
}

#[test]
fn info_shows_devices_and_sensors_and_outlives_the_sensors() {
    Shell::new()
        .ze("info --device cpu")
        .expect(0, &["device 1: ze-cpu 1", "ze-cpu 1.0", "in use"])
        .expect(
            0,
            &["bfloat16 conversions", "f32 atomics", "tf32 to f32 8x16x8"],
        );
    let shell = Shell::new().with_variable("ZE_CPU_FAULTS", "zesInit=segv");
    let report = shell
        .ze("info --device cpu --json")
        .expect(0, &["could not read the sensors"])
        .json();
    assert_eq!(report["drivers"][0]["devices"][1]["name"], "ze-cpu 1");
    let device = &report["drivers"][0]["devices"][0];
    assert_eq!(device["matrix_shapes"][1]["input"], "i8");
    assert_eq!(device["arithmetic"]["fp64_atomics"]["local_add"], true);
    assert!(device["ip_version"].is_null());
}

#[test]
fn selftest_measures_only_a_device_that_passes() {
    let report = Shell::new()
        .ze("selftest --device cpu --json")
        .expect(0, &[])
        .json();
    assert_eq!(report["checks"].as_array().unwrap().len(), 8);
    assert!(report["speed"]["launch_us"].as_f64().unwrap() > 0.0);

    let broken = Shell::new().with_variable("ZE_CPU_FAULTS", "kernel:scale_add=drop");
    let outcome = broken
        .ze("selftest --device cpu")
        .expect(1, &["FAIL  launch", "ok    events"]);
    assert!(!outcome.stdout.contains("GB/s"));
}
