//! Finds the cause of a failure, and suggests a fix.
//!
//! A driver reports many different problems with the same error code, or just crashes. The
//! [`rules`] tell them apart using other [`Evidence`]: the crash report, the driver's output and
//! version, sysfs and the kernel log. A rule reports nothing unless it matches, because a wrong
//! guess wastes more of the user's time than no guess.
//!
//! Nothing here loads or calls the driver, or opens a device.

mod evidence;
mod machine;
mod rules;
#[cfg(test)]
mod tests;
mod warning;
mod workaround;

pub use evidence::Evidence;
pub use machine::{Gpu, Library, LogLine, Machine, RenderNode};
#[cfg(feature = "compile")]
pub(crate) use rules::double_in_source;
pub(crate) use rules::{MAYBE_CANCELLED, TOO_MUCH_LOCAL_MEMORY, release};
pub use warning::notify;
pub use workaround::Workaround;

use crate::types::Diagnosis;

impl Evidence<'_> {
    /// Returns the diagnoses of all the rules that match, the most specific first.
    pub fn diagnose(&self) -> Vec<Diagnosis> {
        rules::all().filter_map(|rule| rule.apply(self)).collect()
    }
}
