//! Runs CubeCL's exported suites, and compares each test's outcome with `expected.txt`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::process::{Run, cannot_start};
use crate::workspace_root;

const EXPECTED: &str = "cubecl/cubecl-ze/tests/suites/expected.txt";

/// What the suites print at each test's first launch.
const LAUNCHED: &str = "launched a kernel";

/// Parts of the names of the tests that also run on the cards.
const SAMPLE: &[&str] = &[
    "core::f16_ty::test_atomic",
    "core::f32_ty::test_atomic",
    "core::f32_ty::test_launch",
    "core::f32_ty::test_plane",
    "core::f16_ty::test_vector",
    "core::i64_ty",
    "core::stream_errors",
    "core::test_cmma_cast",
    "core::test_cmma_s",
    "core::test_sync",
    "core::test_topology",
    "core::bf16_conversion",
    "standard::into_contiguous",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Passed,
    /// Passed, in a test that is not about kernels.
    Host,
    /// Skipped itself, for a feature that the device lacks.
    Skipped,
    /// Skipped itself, for a reason that lies in CubeCL.
    Upstream,
    Ignored,
    Fails,
}

/// A line of `expected.txt`.
struct Expectation {
    outcome: Outcome,
    /// A part of the names of the tests.
    pattern: String,
    /// For a failure, words that its output has to contain.
    evidence: String,
}

impl Expectation {
    /// A pattern that ends in `$` has to be the end of the name.
    fn matches(&self, test: &Test) -> bool {
        format!("{}$", test.name).contains(&self.pattern)
    }
}

struct Test {
    name: String,
    /// What the test harness said: `ok`, `FAILED` or `ignored`.
    verdict: String,
    output: String,
}

pub fn run_all(command: impl Fn() -> Result<Command>) -> Result<()> {
    let expectations = expectations()?;
    // These lose the device, which would fail the tests beside them too.
    let failing = expectations
        .iter()
        .filter(|it| it.outcome == Outcome::Fails);
    let failing = Vec::from_iter(failing.map(|it| &it.pattern));
    let mut tests = run(command()?.args(failing.iter().map(|it| format!("--skip={it}"))))?;
    tests.extend(run(command()?.args(failing).arg("--test-threads=1"))?);

    let listed = command()?
        .args(["--list", "--format=terse"])
        .read()?
        .lines()
        .count();
    ensure!(
        tests.len() == listed,
        "{} of {listed} tests gave a result",
        tests.len()
    );
    let mut counts = BTreeMap::new();
    let mut surprises = 0;
    for test in &tests {
        match judge(test, &expectations) {
            Ok(outcome) => *counts.entry(outcome).or_insert(0) += 1,
            Err(error) => {
                eprintln!("{}: {error}\n{}", test.name, test.output);
                surprises += 1;
            }
        }
    }
    println!("outcomes of {listed} tests: {counts:?}");
    ensure!(surprises == 0, "{surprises} tests differ from {EXPECTED}");
    for expectation in &expectations {
        let is_used = tests.iter().any(|test| expectation.matches(test));
        let pattern = &expectation.pattern;
        ensure!(is_used, "no test matches `{pattern}` of {EXPECTED}");
    }
    Ok(())
}

/// A card lacks some of the CPU device's features, so this only requires that nothing fails.
pub fn run_sample(mut command: Command) -> Result<()> {
    let tests = run(command.args(SAMPLE))?;
    for test in tests.iter().filter(|test| test.verdict == "FAILED") {
        eprintln!("{} failed:\n{}", test.name, test.output);
    }
    ensure!(
        tests.iter().all(|it| it.verdict != "FAILED"),
        "some of the sample failed"
    );
    for pattern in SAMPLE {
        let is_used = tests.iter().any(|test| test.name.contains(pattern));
        ensure!(is_used, "no test matches `{pattern}`");
    }
    let launched = tests.iter().filter(|it| it.output.contains(LAUNCHED));
    let (launched, all) = (launched.count(), tests.len());
    println!("{launched} of {all} tests launched kernels, and none failed");
    ensure!(launched > all / 2, "most of the sample skipped itself");
    Ok(())
}

fn judge(test: &Test, expectations: &[Expectation]) -> Result<Outcome> {
    let expected = expectations.iter().find(|it| it.matches(test));
    let outcome = expected.map_or(Outcome::Passed, |it| it.outcome);
    match (
        test.verdict.as_str(),
        test.output.contains(LAUNCHED),
        outcome,
    ) {
        ("ignored", ..) => return Ok(Outcome::Ignored),
        ("ok", true, Outcome::Passed)
        | ("ok", false, Outcome::Host | Outcome::Skipped | Outcome::Upstream) => {}
        ("ok", false, Outcome::Passed) => {
            bail!("it launched no kernel, so it may have skipped itself")
        }
        ("FAILED", _, Outcome::Fails) => {
            let evidence = expected.map_or("", |it| &it.evidence);
            ensure!(
                test.output.contains(evidence),
                "it failed without saying {evidence:?}"
            );
        }
        (verdict, launched, _) => {
            bail!("expected {outcome:?}, but the result is `{verdict}` ({LAUNCHED}: {launched})")
        }
    }
    Ok(outcome)
}

fn run(command: &mut Command) -> Result<Vec<Test>> {
    let output = command.args(["--show-output", "--color=never"]).output();
    let output = output.with_context(|| cannot_start(command))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    // The harness ends with 101 if a test has failed.
    ensure!(
        matches!(output.status.code(), Some(0 | 101)) && printed.contains("\ntest result: "),
        "the suites ended with {}:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(parse(&printed))
}

/// Reads what the test harness prints. A kernel's `printf` may land in the middle of a result's
/// line, so passes and failures are taken from the lists at the end.
fn parse(printed: &str) -> Vec<Test> {
    let mut tests = Vec::new();
    let mut outputs = BTreeMap::<&str, String>::new();
    let (mut verdict, mut printing) = (None, None);
    for line in printed.lines() {
        let between = |start, end| line.strip_prefix(start)?.split_once(end).map(|it| it.0);
        if let Some(name) = between("test ", " ... ignored") {
            tests.push((name, "ignored"));
        } else if let Some(name) = between("---- ", " stdout ----") {
            printing = Some(name);
        } else if let "successes:" | "failures:" = line {
            verdict = Some(if line == "failures:" { "FAILED" } else { "ok" });
            printing = None;
        } else if let Some(name) = printing {
            *outputs.entry(name).or_default() += &format!("{line}\n");
        } else {
            tests.extend(line.strip_prefix("    ").zip(verdict));
        }
    }
    let test = |(name, verdict): (&str, &str)| Test {
        name: name.into(),
        verdict: verdict.into(),
        output: outputs.remove(name).unwrap_or_default(),
    };
    tests.into_iter().map(test).collect()
}

fn expectations() -> Result<Vec<Expectation>> {
    let text = fs::read_to_string(workspace_root().join(EXPECTED))?;
    let lines = text
        .lines()
        .filter(|it| !it.is_empty() && !it.starts_with('#'));
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let outcome = match words.next()? {
            "host" => Outcome::Host,
            "skips" => Outcome::Skipped,
            "upstream" => Outcome::Upstream,
            "fails" => Outcome::Fails,
            _ => return None,
        };
        Some(Expectation {
            outcome,
            pattern: words.next()?.into(),
            evidence: Vec::from_iter(words).join(" "),
        })
    };
    let parse = |line| parse(line).with_context(|| format!("{EXPECTED} has the line `{line}`"));
    lines.map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_with_no_launch_is_accepted_only_if_it_is_listed() {
        let tests = parse(
            "test late ... ignored, slow\ntest real ... value: 1\nok\n\nsuccesses:\n\n\
             ---- real stdout ----\nlaunched a kernel\n\nsuccesses:\n    listed\n    real\n    silent\n\n\
             failures:\n\n---- broken stdout ----\n    indented\n\nfailures:\n    broken\n",
        );
        let listed = [Expectation {
            outcome: Outcome::Skipped,
            pattern: "listed".into(),
            evidence: String::new(),
        }];
        let outcomes = tests.iter().map(|it| (&*it.name, judge(it, &listed).ok()));
        let expected = [
            ("late", Some(Outcome::Ignored)),
            ("listed", Some(Outcome::Skipped)),
            ("real", Some(Outcome::Passed)),
            ("silent", None),
            ("broken", None),
        ];
        assert_eq!(Vec::from_iter(outcomes), expected);
    }
}
