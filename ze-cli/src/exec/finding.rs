//! The report on one failure of one process.

use std::fmt::{self, Display};
use std::mem::discriminant;
use std::sync::Arc;

use serde::Serialize;
use ze_safe::__private::Indented;
use ze_safe::Error;

use crate::output::{ERROR, HEADING, WARNING};

/// How many frames and kernels the text shows. The JSON has all of them.
const MAX_FRAMES: usize = 16;
const MAX_KERNELS: usize = 8;

#[derive(Serialize)]
pub struct Finding {
    pub process: u32,
    pub program: String,
    pub error: Error,
    pub last_kernels: Vec<String>,
    pub first_failed_call: Option<String>,
    /// Whether this is a time-out after which the process may still go on.
    #[serde(skip)]
    pub is_left_running: bool,
}

impl Finding {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.process == other.process && discriminant(&self.error) == discriminant(&other.error)
    }
}

/// Shows the library's message, with the further facts before its diagnosis.
impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut error = self.error.clone();
        let mut frames = Vec::new();
        if let Error::Crashed(report) | Error::Hung(report) | Error::DeviceLost(report) = &mut error
        {
            // The line with the last kernels takes its place.
            Arc::make_mut(report).in_flight.clear();
            frames.extend(
                report
                    .backtrace
                    .iter()
                    .take(MAX_FRAMES)
                    .map(ToString::to_string),
            );
            match self.is_left_running {
                true => write!(f, "{WARNING}warning:{WARNING:#} ")?,
                false => write!(f, "{ERROR}error:{ERROR:#} ")?,
            }
        } else {
            write!(
                f,
                "{HEADING}note:{HEADING:#} the program failed after this error: "
            )?;
        }
        let message = error
            .to_string()
            .replacen("the GPU worker", "the process", 1);
        let labels = ["\n  cause:", "\n  likely:", "\n  help:", "\n  saved:"];
        let start = labels.into_iter().filter_map(|it| message.find(it)).min();
        let (facts, diagnosis) = message.split_at(start.unwrap_or(message.len()));

        let ending = if self.is_left_running {
            ", which is still running"
        } else if matches!(error, Error::Hung(_)) {
            ", which `ze` has killed"
        } else {
            ""
        };
        let process = format!("process {} of {:?}{ending}", self.process, self.program);
        let older = self.last_kernels.len().saturating_sub(MAX_KERNELS);
        let kernels = match &self.last_kernels[older..] {
            [] => String::new(),
            kernels => format!("launches of `{}`", kernels.join("`, `")),
        };
        let first = self.first_failed_call.as_deref();
        let first = first.filter(|&it| !facts.contains(it)).unwrap_or_default();
        f.write_str(facts)?;
        for (label, text) in [
            ("in:", &*process),
            ("stack:", &frames.join("\n")),
            ("last:", &kernels),
            ("first:", first),
        ] {
            Indented(label, text).fmt(f)?;
        }
        f.write_str(diagnosis)?;
        if self.is_left_running {
            let help = "`ze exec --kill` would end the process and show its stack; if it is only \
                        idle, pass `--timeout 0`";
            Indented("help:", help).fmt(f)?;
        }
        Ok(())
    }
}
