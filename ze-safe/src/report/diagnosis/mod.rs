//! From evidence to a cause and its fix.
//!
//! A driver answers many different troubles with one error code, or with a bare signal. The
//! [`rules`] tell them apart by what else can be seen: the crash report, the driver's output and
//! version, sysfs and the kernel's log. A rule says nothing unless it fits, since a wrong guess
//! costs more time than none.
//!
//! Nothing here calls the driver, or opens a device.

mod evidence;
mod machine;
mod notice;
mod rules;
#[cfg(test)]
mod tests;
mod workaround;

pub use evidence::Evidence;
pub use machine::{Gpu, Library, LogLine, Machine, RenderNode};
pub use notice::notify;
pub(crate) use rules::{MAYBE_CANCELLED, release};
pub use workaround::Workaround;

use crate::types::Diagnosis;

impl Evidence<'_> {
    /// The causes that fit, the most specific first.
    pub fn diagnose(&self) -> Vec<Diagnosis> {
        rules::all().filter_map(|rule| rule.apply(self)).collect()
    }
}
