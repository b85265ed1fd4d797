//! The command line of Intel's offline compiler.

use std::path::Path;
use std::process::Command;

use crate::child::{Job, Outcome, UNKNOWN_DEVICE};
use crate::error::{Failure, Result};
use crate::target::SPLIT_MATRIX;

/// `ocloc` always compiles for a card. These two stand in for any other device, with `double` and
/// without it. Each list names the card with the most features first, and then one that older
/// releases know.
const WITH_DOUBLE: &[&str] = &["bmg-g21", "pvc"];
const WITHOUT_DOUBLE: &[&str] = &["dg2-g10"];

pub(crate) fn compile(program: &Path, job: &Job<'_>) -> Result<Outcome> {
    let mut options = join(job.flags)?;
    // The stand-ins with `double` lack this extension. The macro makes their header declare it.
    if job
        .target
        .is_some_and(|it| it.has_double() && it.macros().contains(&SPLIT_MATRIX))
    {
        options += &format!(" -D{SPLIT_MATRIX}");
    }
    let run = |device: &str| {
        let mut command = Command::new(program);
        command
            .args(["compile", "-spv_only", "-device", device])
            .args(["-options", &options])
            .args(["-output", "module", "-output_no_suffix", "-out_dir"])
            .arg(job.scratch)
            .arg("-file")
            .arg(job.source());
        job.run(&mut command, &job.scratch.join("module.spv"))
    };
    let is_unknown = |it: &Outcome| matches!(it, Err(it) if it.log.contains(UNKNOWN_DEVICE));

    if let Some(id) = job.target.and_then(|it| it.pci_id()) {
        job.write_source("")?;
        let outcome = run(&format!("{id:#06x}"))?;
        if !is_unknown(&outcome) {
            return Ok(outcome);
        }
    }
    job.write_source(
        &job.target
            .map(|it| it.undefine_others())
            .unwrap_or_default(),
    )?;
    let stand_ins = match job.target.is_none_or(|it| it.has_double()) {
        true => WITH_DOUBLE,
        false => WITHOUT_DOUBLE,
    };
    let mut outcome = run(stand_ins[0])?;
    for device in &stand_ins[1..] {
        if is_unknown(&outcome) {
            outcome = run(device)?;
        }
    }
    Ok(outcome)
}

/// `ocloc` takes the flags as one string. Double quotes group words, and can't be escaped.
fn join(flags: &[String]) -> Result<String> {
    if let Some(flag) = flags.iter().find(|flag| flag.contains('"')) {
        return Err(Failure::invalid(
            format!("ocloc can't take the flag `{flag}`, which holds a double quote"),
            "put that definition in the source, or set ZE_SAFE_COMPILER=clang",
        ));
    }
    let quote = |flag: &String| match flag.contains(char::is_whitespace) {
        true => format!("\"{flag}\""),
        false => flag.clone(),
    };
    Ok(Vec::from_iter(flags.iter().map(quote)).join(" "))
}
