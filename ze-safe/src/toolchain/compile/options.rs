//! How to compile a source.

use std::env;
use std::time::Duration;

use ze_compile::__private::{Options, Target};

use crate::types::info::DeviceProperties;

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
    inner: Options,
}

impl CompileOptions {
    /// Sets how long the compiler may run, or with `None` lets it run for ever. The default is five
    /// minutes. Time spent stopped or suspended doesn't count.
    pub fn timeout(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.inner.timeout = limit.into();
        self
    }

    pub(crate) fn target(mut self, device: &DeviceProperties) -> Self {
        self.inner.target = Some(match device.is_cpu_device() {
            true => Target::CPU,
            false => Target::gpu(device.device_id, device.module.fp64),
        });
        self
    }

    /// Completes the options. Code that may run on the CPU device gets source lines for its reports.
    pub(super) fn resolve(self) -> Options {
        let for_reports = match self.inner.target {
            Some(target) => target == Target::CPU,
            None => env::var_os("ZE_CPU_CHECKS").is_some_and(|it| !it.is_empty()),
        };
        Options {
            for_reports,
            ..self.inner
        }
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
        Self {
            inner: flags.into(),
        }
    }
}

impl From<&String> for CompileOptions {
    fn from(flags: &String) -> Self {
        flags.as_str().into()
    }
}

impl From<String> for CompileOptions {
    fn from(flags: String) -> Self {
        flags.as_str().into()
    }
}
