//! Tests of the rules for GPU hangs, faults and resets.

use super::*;

const HANG: &str = "i915 0000:03:00.0: [drm] GPU HANG: ecode 12:10:85def5fa, in app [4242]";

#[test]
fn each_kernel_message_about_a_hang_explains_a_lost_device() {
    for line in [
        HANG,
        "i915 0000:03:00.0: [drm] app[4242] context reset due to GPU hang",
        "i915 0000:03:00.0: [drm] Resetting ccs0 for preemption time out",
        "xe 0000:03:00.0: [drm] GT0: Engine reset: engine_class=ccs, logical_mask: 0x1, guc_id=3",
        "xe 0000:03:00.0: [drm] GT0: Timedout job: seqno=7, lrc_seqno=7, guc_id=3, flags=0x0",
    ] {
        let fake = FakeMachine::healthy()
            .logged(
                9,
                "i915 0000:03:00.0: [drm] fb0: i915drmfb frame buffer device",
            )
            .logged(5, line);
        assert_only(fake.failure(&device_lost()), "gpu-hang", CARD);
        let lines = Evidence::failure(&fake.machine(), &device_lost()).lines_to_report();
        assert_eq!(lines, [line]);
    }
}

#[test]
fn cancellation_by_i915_is_certain_only_with_both_the_time_and_the_log() {
    let line = "Fence expiration time out i915-0000:03:00.0:app[4242]:2!";
    let detail = format!("{} within 20s", crate::report::diagnosis::MAYBE_CANCELLED);
    let overdue = CrashReport::new(Cause::DeviceLost { detail });
    for (fake, report, certain) in [
        (FakeMachine::healthy().logged(1, line), &overdue, true),
        (
            FakeMachine::healthy().logged(1, line),
            &device_lost(),
            false,
        ),
        (FakeMachine::healthy(), &overdue, false),
    ] {
        let diagnoses = fake.failure(report);
        assert_eq!(diagnoses[0].certain, certain);
        assert_only(diagnoses, "i915-time-limit", "20 seconds");
    }
}

#[test]
fn old_and_unrelated_lines_explain_nothing() {
    let fake = FakeMachine::healthy()
        .logged(3600, HANG)
        .logged(1, &HANG.replace(CARD, INTEGRATED))
        .logged(1, "amdgpu 0000:03:00.0: GPU HANG: ecode")
        .logged(
            1,
            "ixgbe 0000:03:00.0: Resetting adapter for a wedged queue",
        );
    assert_eq!(fake.failure(&device_lost()), []);

    let recent = FakeMachine::healthy().logged(1, HANG);
    assert_eq!(recent.failure(&signal("SIGSEGV")), []);
    assert_eq!(
        recent.failure_on(&device("ffff:00:00.0"), &device_lost()),
        []
    );
    assert_eq!(recent.at_start(), []);
}

#[test]
fn a_survey_reports_hangs_from_the_last_day() {
    assert_only(
        FakeMachine::healthy().logged(3600, HANG).survey(),
        "gpu-hang",
        "60 minutes ago",
    );
    assert_eq!(FakeMachine::healthy().logged(200_000, HANG).survey(), []);
}

#[test]
fn a_bad_access_is_not_called_a_hang() {
    const RESET: &str = "xe 0000:03:00.0: [drm] GT0: Engine reset: engine_class=ccs";
    for message in [
        "GT0: Engine memory CAT error [18]: class=ccs",
        "GT0: Engine memory cat error: engine_class=ccs, logical_mask: 0x1, guc_id=2",
        "Tile0: GT0: Fault response: Unsuccessful -EINVAL",
    ] {
        let line = format!("xe {CARD}: [drm] {message}");
        let fake = FakeMachine::healthy().logged(3, &line).logged(2, RESET);
        assert_only(
            fake.failure(&device_lost()),
            "gpu-page-fault",
            "ZE_SAFE_DRIVER=cpu",
        );
        assert_only(fake.survey(), "gpu-page-fault", CARD);

        let apart = FakeMachine::healthy().logged(600, &line).logged(2, RESET);
        let rules = Vec::from_iter(apart.survey().into_iter().map(|it| it.rule));
        assert_eq!(rules, ["gpu-page-fault", "gpu-hang"]);
    }
}

#[test]
fn a_failed_start_is_not_called_a_failed_reset() {
    let logged = |message| {
        let line = format!("i915 {CARD}: [drm] *ERROR* GT0: {message}");
        FakeMachine::healthy().logged(900_000, &line).no_device()
    };
    let failed_start = logged("Failed to initialize GPU, declaring it wedged!");
    assert_only(failed_start, "gpu-failed-to-start", "firmware");
    assert_only(logged("Failed to reset chip"), "gpu-wedged", "reset failed");
}

#[test]
fn the_driver_names_the_address_of_a_bad_access() {
    let mut report = signal("SIGABRT");
    report.stdout = "Segmentation fault from GPU at 0xff00fffff000, ctx_id: 1 (CCS), aborting.\n\
                     Abort was called at 306 line in file:\n./drm_neo.cpp\n"
        .into();
    let found = FakeMachine::healthy().failure(&report);
    assert!(assert_only(found, "gpu-page-fault", "touched 0xff00fffff000,").certain);
}

#[test]
fn a_wedged_gpu_is_why_there_is_no_device() {
    let line =
        "xe 0000:03:00.0: [drm] *ERROR* CRITICAL: Xe has declared device 0000:03:00.0 as wedged.";
    assert_only(
        FakeMachine::healthy().logged(900_000, line).no_device(),
        "gpu-wedged",
        "restart",
    );
    assert_only(
        FakeMachine::healthy()
            .logged(1, line)
            .failure(&device_lost()),
        "gpu-wedged",
        CARD,
    );
}

#[test]
fn with_no_log_a_lost_device_is_only_likely_a_hang() {
    let found = FakeMachine::healthy()
        .without("dev/kmsg")
        .failure(&device_lost());
    assert!(!assert_only(found, "unexplained-reset", "sudo dmesg").certain);
}

#[test]
fn a_gpu_that_recovered_is_not_called_wedged() {
    let line = "xe 0000:03:00.0: [drm] device wedged, but recovered through reset";
    assert_eq!(FakeMachine::healthy().logged(1, line).survey(), []);
}
