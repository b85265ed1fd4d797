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

use std::fmt;

pub use evidence::Evidence;
pub use machine::{Gpu, Library, LogLine, Machine, RenderNode};
pub use notice::notify;
pub use workaround::Workaround;

use crate::Diagnosis;

impl Evidence<'_> {
    /// The causes that fit, the most specific first.
    pub fn diagnose(&self) -> Vec<Diagnosis> {
        rules::all().filter_map(|rule| rule.apply(self)).collect()
    }
}

/// Shows a number of bytes as people write it, such as `256 MiB` or `15.1 GiB`.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
        match units.into_iter().find(|&(_, unit)| self.0 >= unit) {
            Some((name, unit)) if self.0.is_multiple_of(unit) => {
                write!(f, "{} {name}", self.0 / unit)
            }
            Some((name, unit)) => write!(f, "{:.1} {name}", self.0 as f64 / unit as f64),
            None => write!(f, "{} bytes", self.0),
        }
    }
}
