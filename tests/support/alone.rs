//! Runs a test in its own process, and polls for conditions with deadlines that only catch a hang.

use std::io::{Read, Seek};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::scaled;

/// Runs the calling test again in a child process that has these environment variables. There the
/// test can count descriptors and children, and configure the CPU device. A test that hangs is
/// killed.
///
/// Returns the child's output in the parent, and `None` in the child.
pub fn alone(variables: &[(&str, &str)], test: impl FnOnce()) -> Option<String> {
    let thread = thread::current();
    let name = thread.name().expect("a test's thread has its name");
    let arguments = [name, "--exact", "--nocapture"];
    let is_set = |&(name, value): &(&str, &str)| env::var(name).is_ok_and(|it| it == value);
    if env::args().skip(1).eq(arguments) && variables.iter().all(is_set) {
        test();
        return None;
    }

    let mut log = tempfile::tempfile().unwrap();
    let mut child = Command::new(env::current_exe().unwrap())
        .args(arguments)
        .envs(variables.iter().copied())
        .stdout(log.try_clone().unwrap())
        .stderr(log.try_clone().unwrap())
        .spawn()
        .unwrap();
    let limit = Duration::from_mins(scaled(5, 120) as u64);
    let ended = holds_within(limit, || child.try_wait().unwrap().is_some());
    child.kill().unwrap();
    let status = child.wait().unwrap();

    let mut bytes = Vec::new();
    log.rewind().unwrap();
    log.read_to_end(&mut bytes).unwrap();
    let output = String::from_utf8_lossy(&bytes).into_owned();
    print!("{output}");
    assert!(ended, "the test hung for {limit:?}");
    assert!(status.success(), "the test ended with {status}");
    assert!(output.contains("1 passed"), "the test did not run");
    Some(output)
}

/// Polls `condition`, and returns whether it became true within 30 seconds, which is far longer
/// than it should need.
#[must_use]
pub fn eventually(condition: impl FnMut() -> bool) -> bool {
    holds_within(Duration::from_secs(30), condition)
}

fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        let pause = start.elapsed() / 8;
        thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
    true
}
