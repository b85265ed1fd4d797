//! How to compile a source.

use std::time::Duration;

/// How to compile OpenCL C. A string of flags converts to this.
///
/// ```
/// # use std::time::Duration;
/// let options = ze_safe::CompileOptions::from("-DTILE=16 -cl-fast-relaxed-math")
///     .timeout(Duration::from_secs(20));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CompileOptions {
    pub(super) flags: String,
    pub(super) timeout: Option<Duration>,
}

impl CompileOptions {
    /// Sets how long the compiler may run, or with `None` lets it run for ever. The default is five
    /// minutes. Time spent stopped or suspended doesn't count.
    pub fn timeout(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.timeout = limit.into();
        self
    }
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self::from("")
    }
}

/// Takes flags such as `-DN=4 -I "my headers"`, which are split and quoted as in a shell.
impl From<&str> for CompileOptions {
    fn from(flags: &str) -> Self {
        flags.to_owned().into()
    }
}

impl From<&String> for CompileOptions {
    fn from(flags: &String) -> Self {
        flags.clone().into()
    }
}

impl From<String> for CompileOptions {
    fn from(flags: String) -> Self {
        Self {
            flags,
            timeout: Some(Duration::from_secs(5 * 60)),
        }
    }
}
