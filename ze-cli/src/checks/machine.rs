//! The checks that need no driver: the environment, and how Linux sees the GPU.

use ze_safe::__private::{Bytes, Evidence, Machine};
use ze_safe::Diagnosis;

use super::{Check, Status};
use crate::output::list;

/// What a check found, or the reason why it found nothing.
type Finding = Result<String, &'static str>;

struct Topic {
    name: &'static str,
    /// The rules whose diagnoses belong on its line.
    rules: &'static [&'static str],
    inspect: fn(&Machine) -> Finding,
}

/// The rules whose diagnoses belong on the line of each [library](super::libraries).
const LIBRARY_RULES: [&[&str]; 3] = [
    &["no-loader", "broken-loader"],
    &[
        "no-driver",
        "broken-driver",
        "driver-too-old",
        "driver-too-new",
        "gpu-too-old",
        "linux-6.8",
    ],
    &["no-compiler", "broken-compiler"],
];

const TOPICS: &[Topic] = &[
    Topic {
        name: "variables",
        rules: &["other-drivers", "affinity-mask"],
        inspect: variables,
    },
    Topic {
        name: "kernel module",
        rules: &["wsl", "no-gpu", "no-kernel-module", "gpu-failed-to-start"],
        inspect: kernel_modules,
    },
    Topic {
        name: "permissions",
        rules: &["no-render-node", "no-permission"],
        inspect: permissions,
    },
    Topic {
        name: "BAR",
        rules: &["small-bar", "small-bar-refused"],
        inspect: bars,
    },
    Topic {
        name: "recent hangs",
        rules: &["gpu-hang", "gpu-page-fault", "gpu-wedged"],
        inspect: hangs,
    },
];

/// Checks the machine, after its `libraries`. `fatal` holds the diagnoses of why no device works.
/// Each one that belongs to a check is moved there, and the others are left in `fatal`.
pub fn all(machine: &Machine, libraries: [Check; 3], fatal: &mut Vec<Diagnosis>) -> Vec<Check> {
    let topics = TOPICS.iter().map(|topic| {
        let check = match (topic.inspect)(machine) {
            Ok(detail) => Check::new(topic.name, Status::Ok, detail),
            Err(reason) => Check::new(topic.name, Status::Skipped, reason),
        };
        (check, topic.rules)
    });
    let checks = libraries.into_iter().zip(LIBRARY_RULES).chain(topics);
    with_diagnoses(checks, fatal, Evidence::survey(machine).diagnose())
}

/// Gives each check the diagnoses of its rules.
fn with_diagnoses(
    checks: impl IntoIterator<Item = (Check, &'static [&'static str])>,
    fatal: &mut Vec<Diagnosis>,
    mut warnings: Vec<Diagnosis>,
) -> Vec<Check> {
    warnings.retain(|warning| fatal.iter().all(|it| it.rule != warning.rule));
    let diagnose = |(mut check, rules): (Check, &[&str])| {
        let belongs = |it: &mut Diagnosis| rules.contains(&it.rule.as_str());
        check.diagnoses.extend(fatal.extract_if(.., belongs));
        let failed = check.status == Status::Failed || !check.diagnoses.is_empty();
        check.diagnoses.extend(warnings.extract_if(.., belongs));
        if failed {
            check.status = Status::Failed;
        } else if !check.diagnoses.is_empty() {
            check.status = Status::Warning;
        }
        check
    };
    let mut checks: Vec<_> = checks.into_iter().map(diagnose).collect();
    if !warnings.is_empty() {
        checks.push(Check {
            diagnoses: warnings,
            ..Check::new("other", Status::Warning, "found on this machine")
        });
    }
    checks
}

/// Describes the operating system in one line.
pub fn describe(machine: &Machine) -> String {
    list(
        [
            machine.distribution(),
            machine
                .kernel_release()
                .map(|release| format!("Linux {release}")),
            Some(std::env::consts::ARCH.to_owned()),
            machine.is_wsl().then(|| "under WSL".to_owned()),
            machine.is_container().then(|| "in a container".to_owned()),
        ]
        .into_iter()
        .flatten(),
    )
}

fn non_empty(found: String, otherwise: &'static str) -> Finding {
    if found.is_empty() {
        Err(otherwise)
    } else {
        Ok(found)
    }
}

fn variables(machine: &Machine) -> Finding {
    let set = machine.shareable_variables();
    let set = set.map(|(name, value)| format!("{name}={value}"));
    let set = set.collect::<Vec<_>>().join(" ");
    Ok(non_empty(set, "no driver variable is set").unwrap_or_else(str::to_owned))
}

fn kernel_modules(machine: &Machine) -> Finding {
    if machine.is_wsl() {
        return machine
            .has("/dev/dxg")
            .then(|| "/dev/dxg, to Windows".to_owned())
            .ok_or("no /dev/dxg");
    }
    let gpus = machine.gpus().iter().map(|gpu| {
        let module = gpu.module.as_deref().unwrap_or("none");
        format!("{module} for 8086:{:04x} at {}", gpu.device_id, gpu.address)
    });
    non_empty(list(gpus), "no Intel GPU in sysfs")
}

fn permissions(machine: &Machine) -> Finding {
    let nodes = machine.render_nodes().iter();
    let nodes = nodes.map(|it| {
        format!(
            "{} {} be opened",
            it.path,
            if it.accessible { "can" } else { "can't" }
        )
    });
    non_empty(list(nodes), "no render node in /dev/dri")
}

fn bars(machine: &Machine) -> Finding {
    let cards = machine.gpus().iter().filter_map(|gpu| {
        let remark = if gpu.has_small_bar() {
            " (Resizable BAR is off)"
        } else {
            ""
        };
        Some(format!("{} at {}{remark}", Bytes(gpu.bar?), gpu.address))
    });
    non_empty(list(cards), "no discrete GPU in sysfs")
}

fn hangs(machine: &Machine) -> Finding {
    machine
        .kernel_log()
        .ok_or("the kernel's log can't be read; try `sudo ze doctor`")?;
    let lines = Evidence::survey(machine).lines_to_report().join("\n");
    Ok(non_empty(lines, "none in the last 24 hours").unwrap_or_else(str::to_owned))
}

#[cfg(test)]
mod tests {
    use ze_safe::__private::make;

    use super::*;

    #[test]
    fn a_warning_whose_rule_has_no_topic_is_still_shown() {
        let warning = make::likely_diagnosis("new-rule", "a cause", "some help", "a source");
        let checks = with_diagnoses([], &mut Vec::new(), vec![warning]);
        assert!(checks.iter().any(|it| it.to_string().contains("a cause")));
    }
}
