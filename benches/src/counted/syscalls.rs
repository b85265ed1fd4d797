//! Counts system calls with `perf`, which doesn't slow the traced threads down.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Marks the start or the end of a count, with a system call that nothing else here makes.
pub fn mark() {
    let _ = rustix::process::getppid();
}

/// The system calls that threads make during `work`, each between its two [`mark`]s.
pub fn between_marks(threads: &[u32], work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let folder = tempfile::tempdir()?;
    let (data, ids) = (
        folder.path().join("data"),
        threads.iter().map(u32::to_string),
    );
    // `perf` records for as long as its `cat` runs, and a line that `cat` echoes shows that
    // recording has begun.
    let mut perf = Command::new("perf")
        .args(["record", "--no-buildid", "--event=raw_syscalls:sys_enter"])
        .arg(format!("--tid={}", ids.collect::<Vec<_>>().join(",")))
        .arg("--output")
        .arg(&data)
        .args(["--", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipes = perf.stdin.as_mut().zip(perf.stdout.as_mut());
    let (input, output) = pipes.context("`perf` has no pipes")?;
    let echoed = input
        .write_all(b"\n")
        .and_then(|()| output.read_exact(&mut [0]));
    let worked = echoed.map(|()| work());
    let said = perf.wait_with_output()?.stderr;
    worked.with_context(|| String::from_utf8_lossy(&said).into_owned())??;

    let mut script = Command::new("perf");
    script.args(["script", "--fields=tid,trace", "--input"]);
    let lines = String::from_utf8(script.arg(data).output()?.stdout)?;
    threads.iter().map(|&it| count(&lines, it)).sum()
}

/// A line is a thread, `NR`, the number of a call, and its arguments.
fn count(lines: &str, thread: u32) -> Result<usize> {
    let numbers = lines.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.parse() == Ok(thread)).then(|| words.nth(1)?.parse().ok())?
    });
    let numbers: Vec<i64> = numbers.collect();
    let parts: Vec<_> = numbers.split(|&it| it == libc::SYS_getppid).collect();
    ensure!(
        parts.len() == 3,
        "`perf` didn't record two marks of thread {thread}"
    );
    Ok(parts[1].len())
}
