//! How workers are started and watched.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ze_safe::{DriverChoice, seam};

type Hook = dyn Fn(&mut Start) + Send + Sync;

/// Sets how workers are started and watched.
///
/// ```no_run
/// use std::time::Duration;
///
/// let runtime = ze_isolate::Builder::new()
///     .env("ZE_AFFINITY_MASK", "1")
///     .wait_timeout(Duration::from_secs(10))
///     .spawn()?;
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until `spawn` or `spawn_worker`"]
pub struct Builder {
    pub(crate) driver: Option<DriverChoice>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) on_start: Option<Arc<Hook>>,
    pub(crate) timeouts: Timeouts,
    pub(crate) restart_limit: RestartLimit,
    pub(crate) core_dumps: bool,
    pub(crate) program: Option<PathBuf>,
    pub(crate) cache: seam::CacheSettings,
    pub(crate) workarounds: Option<bool>,
}

impl Builder {
    /// The defaults, which each method names.
    pub fn new() -> Self {
        Self {
            driver: None,
            environment: Vec::new(),
            on_start: None,
            timeouts: Timeouts {
                call: Some(Duration::from_secs(30)),
                build: Some(Duration::from_mins(5)),
                wait: Some(Duration::from_mins(5)),
            },
            restart_limit: RestartLimit {
                count: 20,
                window: Duration::from_mins(1),
            },
            core_dumps: false,
            program: None,
            cache: seam::CacheSettings::default(),
            workarounds: None,
        }
    }

    /// The driver to load. By default, [`DriverChoice::from_env`] decides.
    pub fn driver(mut self, driver: DriverChoice) -> Self {
        self.driver = Some(driver);
        self
    }

    /// Sets a variable in every worker, which inherits the others from this process.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let variable = (name.as_ref().into(), value.as_ref().into());
        self.environment.push(variable);
        self
    }

    /// Calls `hook` before each worker starts, in place of any earlier hook.
    ///
    /// This rehearses a failure, after which the next worker is healthy:
    ///
    /// ```
    /// let builder = ze_isolate::Builder::new().on_start(|start| {
    ///     if start.failures() == 0 {
    ///         start.env("ZE_CPU_FAULTS", "zeCommandListAppendMemoryCopy#3=bus");
    ///     }
    /// });
    /// ```
    pub fn on_start(mut self, hook: impl Fn(&mut Start) + Send + Sync + 'static) -> Self {
        self.on_start = Some(Arc::new(hook));
        self
    }

    /// How long one call into the driver, or one function given to a [`Worker`](crate::Worker), may take. The
    /// default is 30 seconds, and `None` is no limit.
    ///
    /// Past this or another time-out, the worker is killed and the error is
    /// [`Hung`](ze_safe::Error::Hung).
    pub fn call_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeouts.call = timeout.into();
        self
    }

    /// How long building or loading one module may take. The default is 5 minutes.
    pub fn build_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeouts.build = timeout.into();
        self
    }

    /// How long a wait for the device may make no progress. The default is 5 minutes.
    pub fn wait_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeouts.wait = timeout.into();
        self
    }

    /// Allows `count` restarts within any `window`; one more gives
    /// [`RestartLimit`](ze_safe::Error::RestartLimit). The default is 20 in a minute.
    ///
    /// The first restart is immediate. Later ones wait longer as the budget runs out, but never for
    /// more than a second.
    pub fn restart_limit(mut self, count: u32, window: Duration) -> Self {
        self.restart_limit = RestartLimit { count, window };
        self
    }

    /// Whether a worker that crashes or hangs dumps core, as far as the system's hard limit allows.
    /// By default it doesn't.
    pub fn core_dumps(mut self, enabled: bool) -> Self {
        self.core_dumps = enabled;
        self
    }

    /// Whether a runtime's worker gets the driver settings that avoid a known crash, such as that of
    /// a card without Resizable BAR. By default it does, unless `ZE_SAFE_WORKAROUNDS=off`.
    ///
    /// They apply from the start if the machine shows the cause, and otherwise from the recovery
    /// after the crash. Either way a warning says so: through `tracing`, or with no subscriber on
    /// standard error. A variable that you have set yourself is never overridden.
    pub fn workarounds(mut self, enabled: bool) -> Self {
        self.workarounds = Some(enabled);
        self
    }

    /// Keeps native binaries in this folder between runs, or with `None` nowhere, whatever
    /// `ZE_SAFE_CACHE` says. The default is `~/.cache/ze-safe`, and none for the CPU device.
    pub fn cache(mut self, folder: Option<PathBuf>) -> Self {
        self.cache.folder = Some(folder);
        self
    }

    /// Starts workers as `program worker`, where `program` is the `ze` command of exactly this
    /// version, or another that calls [`serve`](crate::serve).
    ///
    /// By default the worker is this executable. Where it can't be, as in a shared library, it is the
    /// `ze` on the `PATH`. Another program can't run this one's functions, so it serves neither
    /// [`spawn_worker`](Self::spawn_worker) nor `Stream::run_raw`.
    pub fn worker_program(mut self, program: impl Into<PathBuf>) -> Self {
        self.program = Some(program.into());
        self
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("driver", &self.driver)
            .field("timeouts", &self.timeouts)
            .field("restart_limit", &self.restart_limit)
            .field("core_dumps", &self.core_dumps)
            .field("program", &self.program)
            .field("cache", &self.cache.folder)
            .field("workarounds", &self.workarounds)
            .finish_non_exhaustive()
    }
}

/// The time-outs. `None` is no limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub call: Option<Duration>,
    pub build: Option<Duration>,
    pub wait: Option<Duration>,
}

/// At most `count` restarts within any `window`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RestartLimit {
    pub count: u32,
    pub window: Duration,
}

/// A worker that is about to start. See [`Builder::on_start`].
#[derive(Debug)]
pub struct Start {
    pub(crate) failures: u32,
    pub(crate) builds: bool,
    pub(crate) environment: Vec<(OsString, OsString)>,
}

impl Start {
    /// How many workers of this runtime or [`Worker`](crate::Worker) have crashed, hung or lost their device so far,
    /// those that build modules included.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Whether this is the second worker of a runtime, which only builds modules.
    pub fn is_for_builds(&self) -> bool {
        self.builds
    }

    /// Sets a variable in this worker alone. It wins over [`Builder::env`].
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        let variable = (name.as_ref().into(), value.as_ref().into());
        self.environment.push(variable);
        self
    }
}
