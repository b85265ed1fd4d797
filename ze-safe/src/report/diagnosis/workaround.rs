//! Driver settings that avoid a known failure.

use super::{Evidence, Machine, notify, rules};
use crate::types::Diagnosis;

/// A diagnosis whose failure some environment variables avoid, with no harm to any result.
#[derive(Clone, Debug)]
pub struct Workaround {
    /// What it works around.
    pub diagnosis: Diagnosis,
    /// The variables, which the driver reads as it starts.
    pub variables: &'static [(&'static str, &'static str)],
}

impl Workaround {
    /// The workaround for a diagnosis, if its rule knows one.
    pub fn of(diagnosis: &Diagnosis) -> Option<Self> {
        let rule = rules::all().find(|rule| rule.name == diagnosis.rule)?;
        (!rule.workaround.is_empty()).then(|| Self {
            diagnosis: diagnosis.clone(),
            variables: rule.workaround,
        })
    }

    /// Whether the user has set one of its variables to something else, which then stands.
    pub fn is_overruled(&self, machine: &Machine) -> bool {
        let mut variables = self.variables.iter();
        variables.any(|&(name, value)| machine.variable(name).is_some_and(|set| set != value))
    }

    /// The variables as a shell takes them.
    pub fn assignments(&self) -> String {
        let assignments = self.variables.iter().map(|it| format!("{}={}", it.0, it.1));
        assignments.collect::<Vec<_>>().join(" ")
    }

    /// Warns of the failure, for a driver that starts without the workaround.
    pub fn warn(&self) {
        let Diagnosis { cause, help, .. } = &self.diagnosis;
        notify(&format!(
            "the GPU driver is likely to crash\n  cause:  {cause}\n  help:   {help}"
        ));
    }
}

impl Evidence<'_> {
    /// The workarounds that the evidence calls for, and that aren't in effect.
    pub fn workarounds(&self) -> Vec<Workaround> {
        self.diagnose().iter().filter_map(Workaround::of).collect()
    }
}
