//! The stored format, and files that are damaged or malicious.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use ze_safe::__private::capture::{Action, Argument, Capture, Launch};

use crate::{assert_c_program, invariants, needs_the_cpu_device, replay};

/// A capture of `every_kind_of_command` and its fault, in version 1. It must stay readable.
const FIXTURE: &[u8] = include_bytes!("v1.zecapture");

fn replay_bytes(bytes: &[u8], options: &[&str]) -> crate::Ran {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("f"), bytes).unwrap();
    replay(folder.path().join("f"), options, &[])
}

#[test]
fn a_file_of_version_1_is_still_read_written_and_repeated() {
    assert_eq!(
        Capture::parse(FIXTURE).unwrap().to_bytes().unwrap(),
        FIXTURE
    );
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/capture/v1.zecapture");
    replay(&file, &[], &[]).expect(0, &["on             ze-cpu 0"]);
    // On a card, no device has the captured ids.
    assert_c_program(&file, &[], 1, &["command 28: ", "DEVICE_LOST"]);
}

#[test]
fn the_summary_has_the_fields_that_the_manual_lists() {
    let report = replay_bytes(FIXTURE, &["--emit-c", "--json"]).json();
    let fields = report["captured"].as_object().unwrap();
    let manual = include_str!("../../../docs/capture.md");
    for name in fields.keys() {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
    assert_eq!(fields.len(), 14);
    assert_eq!(fields["device"], "ze-cpu 0");
    assert_eq!(fields["command_count"], 28);
    assert!(fields["buffer_count"].is_u64() && fields["content_bytes"].is_u64());
}

#[test]
fn a_damaged_file_is_refused_with_the_reason() {
    let changed = |at: usize| {
        let mut bytes = FIXTURE.to_vec();
        bytes[at] ^= 2;
        bytes
    };
    let mut oversized = changed(19);
    Capture::update_checksum(&mut oversized);
    for (bytes, reason) in [
        (Vec::new(), "this is not a capture"),
        (changed(8), "format version 3, and this reads 1"),
        (changed(FIXTURE.len() / 2), "cut off or changed"),
        (FIXTURE[..FIXTURE.len() - 1].to_vec(), "cut off or changed"),
        (FIXTURE[..10].to_vec(), "cut off or changed"),
        (oversized, "the limit is 32 MiB"),
    ] {
        replay_bytes(&bytes, &[]).expect(2, &[reason, "help:"]);
    }
    let report = replay("no-such-file", &["--json"], &[])
        .expect(2, &[])
        .json();
    assert!(
        report["error"]
            .as_str()
            .unwrap()
            .contains("could not read no-such-file")
    );

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len((1 << 30) + 1).unwrap();
    replay(huge.path(), &[], &[]).expect(2, &["could not read"]);
}

fn last_launch(capture: &mut Capture) -> &mut Launch {
    match &mut capture.commands.last_mut().unwrap().action {
        Action::Launch(launch) => launch,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_capture_that_contradicts_itself_is_refused() {
    let refusal = |change: fn(&mut Capture)| {
        let mut capture = Capture::parse(FIXTURE).unwrap();
        change(&mut capture);
        capture.to_bytes().unwrap_err()
    };
    assert!(refusal(|it| it.modules.clear()).contains("module is missing"));
    assert!(refusal(|it| it.tables.clear()).contains("table is missing"));
    assert!(refusal(|it| it.data.truncate(100)).contains("more data than it has"));
    let shrink = |it: &mut Capture| it.buffers.values_mut().for_each(|it| it.len = 1);
    assert!(refusal(shrink).contains("beyond the end of its buffer"));
    let recurse = |it: &mut Capture| {
        it.lists
            .iter_mut()
            .for_each(|it| it.1.push(Action::Replay(*it.0)))
    };
    assert!(refusal(recurse).contains("a step that no list can"));
    let repeat = |it: &mut Capture| it.commands.extend(it.commands.clone());
    assert!(refusal(repeat).contains("more data than it has"));
}

#[test]
fn a_launch_that_does_not_match_its_kernel_never_reaches_the_driver() {
    let mut capture = Capture::parse(FIXTURE).unwrap();
    last_launch(&mut capture).arguments[0] = Argument::Value(vec![0xff; 8]);
    let texts = ["can't be replayed: wrong argument 0"];
    replay_bytes(&capture.to_bytes().unwrap(), &[]).expect(2, &texts);
}

#[test]
fn a_mutated_file_is_refused_or_understood() {
    if !needs_the_cpu_device() {
        return;
    }
    let description_end = 20 + u32::from_le_bytes(FIXTURE[16..20].try_into().unwrap()) as usize;
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..3000 {
        let mut bytes = FIXTURE.to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..description_end);
            match rng.u8(..8) {
                0 => drop(bytes.remove(at)),
                1 => bytes[at..][..9].fill(0xff),
                2..5 => bytes[at] = rng.u8(..4),
                _ => bytes[at] = rng.u8(..),
            }
        }
        accepted.extend(invariants::check(&bytes));
    }
    assert!((100..2900).contains(&accepted.len()), "{}", accepted.len());
    for bytes in &accepted[..50] {
        replay_bytes(bytes, &["--emit-c"]).expect(0, &["int main(void)"]);
    }
}
