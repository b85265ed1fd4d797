//! What a program has and does passes through `ze exec`. These tests need no driver.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
use rustix::pty::{self, OpenptFlags};
use serde_json::json;
use tempfile::TempDir;

use crate::{Outcome, ZE, exec};

fn shell(script: &str) -> Command {
    exec(["--", "sh", "-c", script])
}

/// Starts a command in a process group of its own, and waits for its first line.
fn start(mut command: Command) -> (Child, BufReader<ChildStdout>, String) {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.process_group(0).spawn().unwrap();
    let (mut stdout, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut line).unwrap();
    (child, stdout, line.trim().into())
}

#[test]
fn arguments_arrive_unchanged() {
    let words: [&[u8]; 6] = [b"caf\xe9", b"", b"two words", b"--retry", b"--", b"--json"];
    for separator in [&["--"][..], &[]] {
        let mut command = exec(separator);
        command
            .args(["printf", "%s|"])
            .args(words.map(OsStr::from_bytes));
        assert_eq!(
            command.output().unwrap().stdout,
            b"caf\xe9||two words|--retry|--|--json|"
        );
    }
}

#[test]
fn streams_and_the_exit_status_are_the_programs() {
    for options in [&[][..], &["--json"]] {
        let script = r#"echo in | "$@" sh -c 'cat; echo err >&2; echo more >&3; exit 42' 3>&1"#;
        let outcome = Outcome::of(
            Command::new("sh")
                .args(["-c", script, "sh", ZE, "exec"])
                .args(options),
        );
        assert_eq!(
            (&*outcome.stdout, &*outcome.stderr),
            ("in\nmore\n", "err\n")
        );
        outcome.exited(42);
    }
}

#[test]
fn a_closed_stream_stays_closed() {
    let inner = "for fd in 0 1 2; do test -e /proc/$$/fd/$fd && exit 1; done; exit 7";
    let script = r#""$@" <&- >&- 2>&-"#;
    let arguments = ["-c", script, "sh", ZE, "exec", "sh", "-c", inner];
    Outcome::of(Command::new("sh").args(arguments)).exited(7);
}

#[test]
fn ze_dies_of_the_signal_that_killed_the_program_and_blames_nothing() {
    for signal in [
        libc::SIGSEGV,
        libc::SIGABRT,
        libc::SIGTERM,
        libc::SIGKILL,
        libc::SIGPIPE,
    ] {
        let outcome = Outcome::of(&mut shell(&format!("kill -{signal} $$")));
        outcome.killed(signal).printed_only("");
    }
}

#[test]
fn the_program_inherits_the_blocked_and_ignored_signals() {
    let show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"];
    for settings in [
        &[][..],
        &["--ignore-signal=PIPE,CHLD,HUP", "--block-signal=USR1"],
    ] {
        let run = |ze: &[&str]| {
            Outcome::of(Command::new("env").args(settings).args(ze).args(show)).exited(0)
        };
        // The C library sets up the two signals that it keeps for itself as it sees fit.
        let masks = |outcome: Outcome| {
            let lines = outcome.stdout.lines();
            Vec::from_iter(lines.map(|it| u64::from_str_radix(&it[8..], 16).unwrap() & !(3 << 31)))
        };
        assert_eq!(masks(run(&[ZE, "exec"])), masks(run(&[])));
    }
}

#[test]
fn a_signal_to_ze_reaches_the_programs_handler() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::USR1] {
        let script = format!(
            "trap 'exit 7' {}; echo ready; while :; do sleep 0.01; done",
            signal.as_raw()
        );
        let mut command = Command::new("env");
        command.args(["--default-signal", ZE, "exec", "sh", "-c", &script]);
        let (mut ze, ..) = start(command);
        kill_process(Pid::from_child(&ze), signal).unwrap();
        assert_eq!(ze.wait().unwrap().code(), Some(7));
    }
}

#[test]
fn killing_ze_kills_the_program() {
    let temporary = TempDir::new().unwrap();
    let mut command = shell("echo ready; exec sleep 100000");
    command.env("TMPDIR", temporary.path());
    let (mut ze, mut stdout, _) = start(command);
    ze.kill().unwrap();
    assert_eq!(ze.wait().unwrap().signal(), Some(libc::SIGKILL));
    // The pipe ends once the program is gone.
    assert_eq!(stdout.read(&mut [0]).unwrap(), 0);
}

#[test]
fn the_job_stops_and_continues_as_a_whole() {
    let mut command = Command::new("env");
    command.args([
        "--default-signal",
        ZE,
        "exec",
        "sh",
        "-c",
        "echo $$; read line; exit 7",
    ]);
    let (mut ze, _stdout, program) = start(command);
    let job = Pid::from_child(&ze);
    for _ in 0..2 {
        kill_process_group(job, Signal::TSTP).unwrap();
        let (_, status) = waitpid(Some(job), WaitOptions::UNTRACED).unwrap().unwrap();
        assert_eq!(status.stopping_signal(), Some(libc::SIGTSTP));
        let state = fs::read_to_string(format!("/proc/{program}/stat")).unwrap();
        assert!(state.contains(") T "), "{state}");
        kill_process(job, Signal::CONT).unwrap();
        while fs::read_to_string(format!("/proc/{program}/stat"))
            .unwrap()
            .contains(") T ")
        {
            std::thread::yield_now();
        }
    }
    assert_eq!(ze.wait().unwrap().code(), Some(7));
}

#[test]
fn the_program_has_the_terminal_and_gets_its_interrupt() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = File::from(pty::openpt(flags).unwrap());
    pty::unlockpt(&keyboard).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    let script = "trap 'exit 7' INT; test -t 0 && read line </dev/tty && echo $line; while :; do sleep 0.01; done";
    let mut ze = Command::new("setsid")
        .args([
            "--ctty",
            "--wait",
            "env",
            "--default-signal",
            ZE,
            "exec",
            "sh",
            "-c",
            script,
        ])
        .stdin(terminal)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    keyboard.write_all(b"typed\n").unwrap();
    let line = BufReader::new(ze.stdout.take().unwrap()).lines().next();
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(ze.wait().unwrap().code(), Some(7));
    assert_eq!(line.unwrap().unwrap(), "typed");
}

#[test]
fn a_program_that_cannot_start_gets_a_shells_status() {
    let missing = Outcome::of(&mut exec(["./missing"])).exited(127);
    missing.says(&["error: could not run \"./missing\"", "help:"]);
    Outcome::of(&mut exec(["/"])).exited(126);
}

#[test]
fn bad_options_are_refused_before_the_program_runs() {
    let comma = tempfile::Builder::new().prefix("a,b").tempdir().unwrap();
    for (option, temporary, status, text) in [
        (
            "--report=missing/report.json",
            Path::new("."),
            125,
            "could not write missing/report.json",
        ),
        (
            "--capture=/dev/null/folder",
            Path::new("."),
            125,
            "/dev/null/folder",
        ),
        ("--timeout=-1", Path::new("."), 2, "a number of seconds"),
        ("--timeout=nan", Path::new("."), 2, "a number of seconds"),
        ("--retry", Path::new("missing"), 125, "set TMPDIR"),
        ("--retry", comma.path(), 125, "comma"),
    ] {
        let outcome = Outcome::of(exec([option, "echo", "ran"]).env("TMPDIR", temporary));
        assert_eq!(outcome.exited(status).says(&[text]).stdout, "");
    }
}

#[test]
fn a_failure_with_no_workaround_is_not_retried() {
    let arguments = [
        "--retry",
        "--report",
        "report.json",
        "sh",
        "-c",
        "echo ran; exit 3",
    ];
    let outcome = Outcome::of(exec(arguments).env("ZE_SAFE_SYSROOT", ".")).exited(3);
    let run = json!({ "status": { "exit": 3 }, "workarounds": {}, "failures": [] });
    assert_eq!(
        outcome.printed_only("ran\n").report,
        json!({ "version": 1, "command": arguments[3..], "runs": [run] })
    );
}

#[test]
fn the_shim_is_removed_unless_a_process_is_left_that_may_need_it() {
    let temporary = TempDir::new().unwrap();
    Outcome::of(shell("true").env("TMPDIR", temporary.path())).exited(0);
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);

    let script = r#"exec 3<&0; echo ready; (read line <&3; test -f "${ZE_ENABLE_ALT_DRIVERS%%,*}" && echo found) &"#;
    let mut command = shell(script);
    command.env("TMPDIR", temporary.path());
    let (mut ze, stdout, _) = start(command);
    let stdin = ze.stdin.take();
    assert!(ze.wait().unwrap().success());
    drop(stdin);
    assert_eq!(stdout.lines().next().unwrap().unwrap(), "found");
}
