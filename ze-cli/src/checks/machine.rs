//! The checks that need no driver: what is installed, and what the kernel makes of the GPU.

use ze_safe::Diagnosis;
use ze_safe::tools::{Bytes, Evidence, Library, Machine};

use super::{Check, Status};
use crate::output::list;

/// What a check saw, or why there was nothing to see.
type Sight = Result<String, &'static str>;

struct Topic {
    name: &'static str,
    /// The rules whose diagnoses belong on its line.
    rules: &'static [&'static str],
    look: fn(&Machine) -> Sight,
}

const TOPICS: &[Topic] = &[
    Topic {
        name: "loader",
        rules: &["no-loader"],
        look: |it| library(it.loader()),
    },
    Topic {
        name: "driver",
        rules: &[
            "no-driver",
            "driver-too-old",
            "driver-too-new",
            "gpu-too-old",
            "linux-6.8",
        ],
        look: |it| library(it.driver()),
    },
    Topic {
        name: "compiler",
        rules: &[],
        look: |it| library(it.compiler()),
    },
    Topic {
        name: "variables",
        rules: &["other-drivers", "affinity-mask"],
        look: variables,
    },
    Topic {
        name: "kernel module",
        rules: &["wsl", "no-gpu", "no-kernel-module"],
        look: kernel_modules,
    },
    Topic {
        name: "permissions",
        rules: &["no-render-node", "no-permission"],
        look: permissions,
    },
    Topic {
        name: "BAR",
        rules: &["small-bar", "small-bar-refused"],
        look: bars,
    },
    Topic {
        name: "recent hangs",
        rules: &["gpu-hang", "gpu-page-fault", "gpu-wedged"],
        look: hangs,
    },
];

/// Checks the machine. `fatal` holds the reasons why it has no device, and is left with those that
/// belong to no check here.
pub fn all(machine: &Machine, fatal: &mut Vec<Diagnosis>) -> Vec<Check> {
    by_topic(machine, fatal, Evidence::survey(machine).diagnose())
}

fn by_topic(
    machine: &Machine,
    fatal: &mut Vec<Diagnosis>,
    mut warnings: Vec<Diagnosis>,
) -> Vec<Check> {
    warnings.retain(|warning| fatal.iter().all(|it| it.rule != warning.rule));
    let check = |topic: &Topic| {
        let belongs = |it: &mut Diagnosis| topic.rules.contains(&it.rule.as_str());
        let mut diagnoses: Vec<_> = fatal.extract_if(.., belongs).collect();
        let failed = !diagnoses.is_empty();
        diagnoses.extend(warnings.extract_if(.., belongs));
        let sight = (topic.look)(machine);
        let status = match sight {
            _ if failed => Status::Failed,
            _ if !diagnoses.is_empty() => Status::Warning,
            Ok(_) => Status::Ok,
            Err(_) => Status::Skipped,
        };
        Check {
            diagnoses,
            ..Check::new(topic.name, status, sight.unwrap_or_else(str::to_owned))
        }
    };
    let mut checks: Vec<_> = TOPICS.iter().map(check).collect();
    if !warnings.is_empty() {
        checks.push(Check {
            diagnoses: warnings,
            ..Check::new("other", Status::Warning, "found on this machine")
        });
    }
    checks
}

/// The system, in one line.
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

fn or(found: String, otherwise: &'static str) -> Sight {
    if found.is_empty() {
        Err(otherwise)
    } else {
        Ok(found)
    }
}

fn library(library: Option<Library>) -> Sight {
    library
        .map(|it| it.path.display().to_string())
        .ok_or("not found")
}

fn variables(machine: &Machine) -> Sight {
    // Reports get pasted in public, and what only looks like a debug key may hold a secret.
    let set = machine.driver_variables().map(|(name, value)| {
        let harmless = !name.contains(char::is_lowercase) || value.len() <= 6;
        format!("{name}={}", if harmless { value } else { "…" })
    });
    let set = set.collect::<Vec<_>>().join(" ");
    Ok(if set.is_empty() {
        "none of the driver's is set".to_owned()
    } else {
        set
    })
}

fn kernel_modules(machine: &Machine) -> Sight {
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
    or(list(gpus), "no Intel GPU in sysfs")
}

fn permissions(machine: &Machine) -> Sight {
    let nodes = machine.render_nodes().iter();
    let nodes = nodes.map(|it| {
        format!(
            "{} {} be opened",
            it.path,
            if it.accessible { "can" } else { "can't" }
        )
    });
    or(list(nodes), "no render node in /dev/dri")
}

fn bars(machine: &Machine) -> Sight {
    let cards = machine.gpus().iter().filter_map(|gpu| {
        let remark = if gpu.has_small_bar() {
            " (Resizable BAR is off)"
        } else {
            ""
        };
        Some(format!("{} at {}{remark}", Bytes(gpu.bar?), gpu.address))
    });
    or(list(cards), "no discrete GPU in sysfs")
}

fn hangs(machine: &Machine) -> Sight {
    machine
        .kernel_log()
        .ok_or("the kernel's log can't be read; `sudo ze doctor` can")?;
    let lines = Evidence::survey(machine).lines_to_report().join("\n");
    Ok(if lines.is_empty() {
        "none in the last 24 hours".to_owned()
    } else {
        lines
    })
}

#[cfg(test)]
mod tests {
    use ze_safe::seam::make;

    use super::*;

    #[test]
    fn a_warning_whose_rule_has_no_topic_is_still_shown() {
        let warning = make::likely("new-rule", "a cause", "some help", "a source");
        let checks = by_topic(&Machine::this(), &mut Vec::new(), vec![warning]);
        assert!(checks.iter().any(|it| it.to_string().contains("a cause")));
    }
}
