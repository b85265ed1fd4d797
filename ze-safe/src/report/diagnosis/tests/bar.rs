//! Tests of the rules for a card without Resizable BAR.

use super::*;

fn small(build: u32, module: &str) -> FakeMachine {
    FakeMachine::with_driver(build).gpu(CARD, A770, module, SMALL)
}

#[test]
fn the_driver_that_replaces_the_systems_decides_on_the_workaround() {
    const OLD: &str = "opt/libze_intel_gpu.so.1.6.35096";
    let fake = FakeMachine::with_driver(39122)
        .gpu(CARD, A770, "i915", SMALL)
        .file(OLD, "");
    assert_eq!(fake.at_start(), []);
    let list = format!("/other.so,/{OLD}");
    let machine = fake
        .machine()
        .with_variables([("ZE_ENABLE_ALT_DRIVERS", &*list)]);
    let found = Evidence::start(&machine, DriverChoice::System).diagnose();
    assert_only(found, "small-bar", "before 25.44");
}

#[test]
fn a_bus_error_with_a_small_bar_is_attributed_to_it() {
    let found = small(35096, "i915").failure(&signal("SIGBUS"));
    assert!(!assert_only(found, "small-bar", "256 MiB for 16 GiB").certain);
    assert_eq!(small(35096, "i915").failure(&signal("SIGSEGV")), []);
}

#[test]
fn a_small_bar_calls_for_its_workaround_before_anything_fails() {
    let fake = small(35096, "i915");
    let needed = |machine| Evidence::start(&machine, DriverChoice::System).workarounds();
    let [workaround] = <[_; 1]>::try_from(needed(fake.machine())).unwrap();
    assert_eq!(
        workaround.assignments(),
        "NEOReadDebugKeys=1 ExperimentalCopyThroughLock=0"
    );
    assert!(
        needed(
            fake.machine()
                .with_variables(workaround.variables.iter().copied())
        )
        .is_empty()
    );
    assert!(workaround.is_overruled(&fake.machine().with_variables([("NEOReadDebugKeys", "0")])));
}

#[test]
fn a_fixed_driver_needs_no_workaround() {
    assert_eq!(small(36015, "i915").at_start(), []);
}

#[test]
fn a_fixed_driver_is_suspected_only_if_it_missed_the_small_bar() {
    let (fake, mut report) = (small(36015, "i915"), signal("SIGBUS"));
    let machine = fake.machine();
    let diagnose = |report: &CrashReport| Evidence::failure(&machine, report).diagnose();
    assert_only(diagnose(&report), "small-bar", "the driver copies");
    report.stderr = format!("WARNING: Small BAR detected for device {CARD}\n");
    assert_eq!(diagnose(&report), []);
}

#[test]
fn a_bar_that_covers_half_the_memory_is_small() {
    let fake = FakeMachine::with_driver(35096).gpu(CARD, A770, "i915", LARGE / 2);
    assert_only(
        fake.failure(&signal("SIGBUS")),
        "small-bar",
        "8 GiB for 16 GiB",
    );
}

#[test]
fn the_drivers_warning_is_enough() {
    for warning in ["Small BAR detected", "Resizable BAR not detected"] {
        let mut report = signal("SIGBUS");
        report.stderr = format!("WARNING: {warning} for device {CARD}\n");
        assert_only(
            FakeMachine::with_driver(35096).failure(&report),
            "small-bar",
            CARD,
        );

        let machine = FakeMachine::with_driver(39122)
            .without("sys")
            .file("dev/dri/renderD128", "");
        let found = Evidence::no_device(&machine.machine(), &report.stderr).diagnose();
        assert_only(found, "small-bar-refused", CARD);
    }
}

#[test]
fn the_kernels_warning_counts_only_if_sysfs_lacks_the_bar_size() {
    for line in [
        "i915 0000:03:00.0: [drm] Using a reduced BAR size of 256MiB.",
        "xe 0000:03:00.0: [drm] Small BAR device",
    ] {
        let resized = FakeMachine::healthy().logged(900_000, line);
        assert_eq!(resized.at_start(), []);
        let unknown = resized.without(&format!("sys/bus/pci/devices/{CARD}/resource"));
        assert_only(unknown.at_start(), "small-bar", "smaller than its memory");
    }
}

#[test]
fn another_devices_small_bar_explains_nothing() {
    let fake = small(35096, "i915").gpu(INTEGRATED, IRIS_XE, "i915", SMALL);
    for other in [INTEGRATED, "ffff:00:00.0"] {
        assert_eq!(fake.failure_on(&device(other), &signal("SIGBUS")), []);
    }
    assert_eq!(
        Evidence::start(&fake.machine(), DriverChoice::Cpu).diagnose(),
        []
    );
}

#[test]
fn a_virtual_function_has_a_small_bar_by_design() {
    let fake = small(35096, "i915").file(&format!("sys/bus/pci/devices/{CARD}/physfn"), "");
    assert_eq!(fake.at_start(), []);
}

#[test]
fn some_drivers_refuse_a_card_with_a_small_bar() {
    assert_only(
        small(39122, "xe").no_device(),
        "small-bar-refused",
        "under `xe`",
    );
    assert_only(
        small(33578, "i915").no_device(),
        "small-bar-refused",
        "25.18",
    );
    assert_eq!(small(34303, "i915").no_device(), []);
    assert_eq!(small(35096, "xe").at_start(), []);
}
