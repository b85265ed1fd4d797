//! Driver settings that avoid a known failure.

use super::{Evidence, Machine, notify, rules};
use crate::types::Diagnosis;

/// Environment variables that avoid a diagnosed failure without changing any result.
#[derive(Clone, Debug)]
pub struct Workaround {
    /// What it works around.
    pub diagnosis: Diagnosis,
    /// The variables, which the driver reads as it starts.
    pub variables: &'static [(&'static str, &'static str)],
}

impl Workaround {
    /// The workaround for a diagnosis, if its rule has one.
    pub fn of(diagnosis: &Diagnosis) -> Option<Self> {
        let rule = rules::all().find(|rule| rule.name == diagnosis.rule)?;
        (!rule.workaround.is_empty()).then(|| Self {
            diagnosis: diagnosis.clone(),
            variables: rule.workaround,
        })
    }

    /// Whether the user has set one of its variables to a different value. The user's value takes
    /// precedence.
    pub fn is_overruled(&self, machine: &Machine) -> bool {
        let mut variables = self.variables.iter();
        variables.any(|&(name, value)| machine.variable(name).is_some_and(|set| set != value))
    }

    /// The variables in shell syntax, such as `A=1 B=0`.
    pub fn assignments(&self) -> String {
        let assignments = self.variables.iter().map(|it| format!("{}={}", it.0, it.1));
        assignments.collect::<Vec<_>>().join(" ")
    }

    /// The cause, labelled by whether it is proven.
    pub fn cause(&self) -> String {
        let Diagnosis { cause, certain, .. } = &self.diagnosis;
        format!("{} {cause}", if *certain { "cause: " } else { "likely:" })
    }

    /// Warns that the failure is likely. Call this when a driver starts without the workaround.
    pub fn warn(&self) {
        let (cause, help) = (self.cause(), &self.diagnosis.help);
        notify(&format!(
            "the GPU driver is likely to crash\n  {cause}\n  help:   {help}"
        ));
    }
}

impl Evidence<'_> {
    /// The workarounds that are needed and are not already in effect.
    pub fn workarounds(&self) -> Vec<Workaround> {
        self.diagnose().iter().filter_map(Workaround::of).collect()
    }
}
