//! Tests of the rules for why no device was found.

use super::*;
use crate::report::diagnosis::RenderNode;

fn with_variable(fake: &FakeMachine, name: &str, value: &str) -> Vec<Diagnosis> {
    Evidence::no_device(&fake.machine().with_variables([(name, value)]), "").diagnose()
}

fn wsl() -> FakeMachine {
    FakeMachine::with_driver(39122)
        .file(
            "proc/sys/kernel/osrelease",
            "6.6.87.2-microsoft-standard-WSL2\n",
        )
        .file("dev/dxg", "")
        .file("usr/lib/wsl/lib/libdxcore.so", "")
}

#[test]
fn a_missing_loader_is_named() {
    let fake = FakeMachine::healthy().without("usr/lib/libze_loader.so.1");
    let found = Evidence::no_device(&fake.machine(), "cannot load `libze_loader.so.1`").diagnose();
    assert!(assert_only(found, "no-loader", "libze1").certain);
}

#[test]
fn a_missing_driver_is_named() {
    let fake = FakeMachine::healthy().without("usr/lib/libze_intel_gpu.so.1");
    assert!(assert_only(fake.no_device(), "no-driver", "libze-intel-gpu1").certain);
}

#[test]
fn on_a_stable_debian_the_help_points_to_intels_packages() {
    let on = |release| {
        let fake = FakeMachine::healthy().without("usr/lib/libze_intel_gpu.so.1");
        fake.file("etc/os-release", release).no_device()
    };
    let stable = on("VERSION_ID=\"13\"\nID=debian\n");
    assert_only(
        stable,
        "no-driver",
        "have no `libze-intel-gpu1`, so install Intel's own",
    );
    for other in [
        "ID=debian\n",
        "VERSION_ID=\"24.04\"\nID=ubuntu\nID_LIKE=debian\n",
    ] {
        assert_only(on(other), "no-driver", "install `libze-intel-gpu1`");
    }
}

#[test]
fn a_driver_in_an_unusual_folder_is_not_missing() {
    let fake = FakeMachine::healthy()
        .without("usr/lib/libze_intel_gpu.so.1")
        .file("opt/intel/libze_intel_gpu.so.1", "");
    assert_eq!(with_variable(&fake, "LD_LIBRARY_PATH", "/x:/opt/intel"), []);
    let cache = "glibc-ld.so.cache1.1\0/opt/intel/libze_intel_gpu.so.1\0";
    assert_eq!(fake.file("etc/ld.so.cache", cache).no_device(), []);
}

#[test]
fn variables_that_hide_devices_are_named() {
    let fake = &FakeMachine::healthy();
    assert_only(
        with_variable(fake, "ZE_ENABLE_ALT_DRIVERS", "/x.so"),
        "other-drivers",
        "/x.so",
    );
    assert_only(
        with_variable(fake, "ZE_AFFINITY_MASK", "3"),
        "affinity-mask",
        "\"3\"",
    );
    assert_eq!(with_variable(fake, "ZE_AFFINITY_MASK", "0,1"), []);
}

#[test]
fn without_an_intel_gpu_the_help_suggests_the_cpu_device() {
    assert_only(
        FakeMachine::with_driver(39122).no_device(),
        "no-gpu",
        "no /dev/dri",
    );
    let radeon = FakeMachine::with_driver(39122).file("dev/dri/renderD128", "");
    assert_only(radeon.no_device(), "no-gpu", "ZE_SAFE_DRIVER=cpu");
}

#[test]
fn a_gpu_without_its_kernel_module_is_named() {
    let unbound = FakeMachine::with_driver(39122).gpu(CARD, B580, "", LARGE);
    assert_only(unbound.no_device(), "no-kernel-module", "force_probe=e20b");
    let passed_through = FakeMachine::with_driver(39122).gpu(CARD, B580, "vfio-pci", LARGE);
    assert_only(passed_through.no_device(), "no-kernel-module", "`vfio-pci`");
}

#[test]
fn a_container_or_sandbox_without_the_device_file_is_told_to_pass_it() {
    let sandbox = FakeMachine::healthy().without("dev/dri");
    assert_only(sandbox.no_device(), "no-render-node", "PrivateDevices");
    let container = sandbox.file(".dockerenv", "");
    assert_only(container.no_device(), "no-render-node", "--device /dev/dri");
    assert_only(
        container.without("sys").no_device(),
        "no-render-node",
        "--device /dev/dri",
    );
}

#[test]
fn another_vendors_render_node_does_not_count() {
    let fake = FakeMachine::healthy().file("sys/class/drm/renderD128/device/vendor", "0x1002\n");
    assert_only(fake.no_device(), "no-render-node", "of an Intel GPU");
}

#[test]
fn a_user_who_may_not_open_the_device_is_told_which_group_to_join() {
    let diagnose = |fake: FakeMachine| {
        let machine = fake.machine();
        // The node is faked, because the test may run as root, which can open any file.
        machine.render_nodes.get_or_init(|| {
            vec![RenderNode {
                path: "/dev/dri/renderD128".into(),
                accessible: false,
                gid: 109,
                group: Some("render".into()),
            }]
        });
        Evidence::no_device(&machine, "").diagnose()
    };
    assert_only(
        diagnose(FakeMachine::healthy()),
        "no-permission",
        "usermod -aG render",
    );
    let container = FakeMachine::healthy().file("run/.containerenv", "");
    assert_only(diagnose(container), "no-permission", "--group-add 109");
}

#[test]
fn wsl_needs_its_own_device_and_no_dri() {
    assert!(!assert_only(wsl().no_device(), "wsl", "driver in Windows").certain);
    assert_only(wsl().without("dev/dxg").no_device(), "wsl", "wsl --update");
    let container = wsl().without("usr/lib/wsl").file(".dockerenv", "");
    assert_only(container.no_device(), "wsl", "-v /usr/lib/wsl:");
    assert_eq!(wsl().survey(), []);
}

#[test]
fn wsl_with_systemd_is_not_a_container() {
    let managed_by = |name| wsl().file("run/systemd/container", name);
    assert!(managed_by("systemd-nspawn\n").machine().is_container());
    let fake = managed_by("wsl\n");
    assert!(!fake.machine().is_container());
    let machine = fake.machine().with_variables([("container", "wsl")]);
    assert!(!machine.is_container());
}

#[test]
fn an_old_driver_finds_nothing_on_linux_6_8() {
    let on = |build, kernel| {
        let fake = FakeMachine::with_driver(build).gpu(CARD, A770, "i915", LARGE);
        fake.file("proc/sys/kernel/osrelease", kernel).no_device()
    };
    assert_only(
        on(28454, "6.8.0-31-generic"),
        "linux-6.8",
        "OverrideGpuAddressSpace=48",
    );
    assert_only(on(24595, "6.12.9"), "linux-6.8", "24.13");
    assert_eq!(on(28454, "6.7.3"), []);
    assert_eq!(on(29138, "6.8.0"), []);
}

#[test]
fn a_driver_can_be_too_old_or_too_new_for_its_gpu() {
    let battlemage = FakeMachine::with_driver(24595).gpu(CARD, B580, "xe", LARGE);
    assert_only(battlemage.no_device(), "driver-too-old", CARD);
    let coffee_lake = FakeMachine::with_driver(39122).gpu(INTEGRATED, 0x3e9b, "i915", SMALL);
    assert_only(coffee_lake.no_device(), "driver-too-new", "legacy1");
}

#[test]
fn the_legacy_driver_counts_as_a_driver() {
    const LEGACY: &str = "usr/lib/libze_intel_gpu_legacy1.so.1";
    let fake = || FakeMachine::with_driver(39122).gpu(INTEGRATED, 0x3e9b, "i915", SMALL);
    assert_eq!(fake().file(LEGACY, "").no_device(), []);
    let alone = fake()
        .without("usr/lib/libze_intel_gpu.so.1")
        .file(LEGACY, "");
    assert_eq!(alone.no_device(), []);
}

#[test]
fn a_gpu_with_only_opencl_is_not_advised_to_use_the_legacy_driver() {
    let gemini_lake = FakeMachine::with_driver(39122).gpu(INTEGRATED, 0x3185, "i915", SMALL);
    assert_only(gemini_lake.no_device(), "gpu-too-old", "only OpenCL");
}

#[test]
fn haswell_and_amber_lake_get_the_advice_that_fits_intels_lists() {
    let on = |id| {
        FakeMachine::with_driver(39122)
            .gpu(INTEGRATED, id, "i915", SMALL)
            .no_device()
    };
    for id in [0x0412, 0x0a16, 0x0d26, 0x0166, 0x87c0, 0x87ca] {
        assert_only(on(id), "gpu-too-old", "never supported");
    }
    assert_only(on(0x591c), "driver-too-new", "legacy1");
}

#[test]
fn ponte_vecchio_is_discrete_unlike_the_atom_that_shares_its_ids() {
    let is_discrete = |id, module| {
        let fake = FakeMachine::with_driver(39122).gpu(CARD, id, module, LARGE);
        fake.machine().gpus()[0].discrete
    };
    for id in [0x0b69, 0x0b6e, 0x0bd4, 0x0bdb, 0x0be0, 0x0be1, 0x0be5] {
        assert!(is_discrete(id, "i915"), "{id:#x}");
    }
    assert!(!is_discrete(0x0be1, "gma500"));
}

#[test]
fn a_survey_warns_of_a_card_that_is_unusable_beside_a_working_gpu() {
    let beside = |build, module| {
        let fake = FakeMachine::with_driver(build).gpu(INTEGRATED, IRIS_XE, "i915", SMALL);
        fake.gpu(CARD, B580, module, LARGE).survey()
    };
    assert_only(beside(39122, ""), "no-kernel-module", CARD);
    assert_only(beside(24595, "xe"), "driver-too-old", CARD);
    assert_eq!(beside(39122, "vfio-pci"), []);
}
