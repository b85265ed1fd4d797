//! The settings for starting and supervising workers.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ze_safe::{__private, DriverChoice};

/// The function that is given to [`Builder::on_start`].
type Hook = dyn Fn(&mut Start) + Send + Sync;

/// The settings for a worker: its driver, its environment, its time-outs and its restart limit.
///
/// ```
/// use std::time::Duration;
///
/// let runtime = ze_isolate::Builder::new()
///     .driver(ze_safe::DriverChoice::Cpu)
///     .restart_limit(5, Duration::from_secs(60))
///     .wait_timeout(Duration::from_secs(10))
///     .spawn()?;
///
/// let stream = runtime.default_device()?.context()?.stream()?;
/// let buffer = stream.upload(&[1, 2, 3])?;
/// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until `spawn` or `spawn_worker`"]
pub struct Builder {
    pub(crate) driver: Option<DriverChoice>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) on_start: Option<Arc<Hook>>,
    pub(crate) timeouts: Timeouts,
    pub(crate) restart_limit: RestartLimit,
    pub(crate) core_dumps: bool,
    pub(crate) program: Option<PathBuf>,
    pub(crate) cache: __private::CacheSettings,
    pub(crate) capture: __private::capture::CaptureSettings,
    pub(crate) workarounds: Option<bool>,
    pub(crate) spin_time: Option<Duration>,
    pub(crate) spare_worker: bool,
}

impl Builder {
    /// Returns a builder with the default settings. Each method's documentation gives its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// The driver to load. By default, [`DriverChoice::from_env`] decides.
    pub fn driver(mut self, driver: DriverChoice) -> Self {
        self.driver = Some(driver);
        self
    }

    /// Sets an environment variable in every worker. Workers inherit all other variables from this
    /// process.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let variable = (name.as_ref().into(), value.as_ref().into());
        self.environment.push(variable);
        self
    }

    /// Calls `hook` before each worker starts. This replaces any hook that was set earlier.
    ///
    /// This example tests an application's recovery. It makes the CPU device crash in the first
    /// worker, and leaves later workers healthy:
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

    /// How long one call into the driver, or one function given to a [`Worker`](crate::Worker), may
    /// take. The default is 30 seconds, and `None` is no limit. The calls that set the arguments of
    /// one launch count as a single call.
    ///
    /// When this or any other time-out expires, the worker is killed and the error is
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

    /// How long one kernel or copy may run while something waits for it. The default is 5 minutes.
    ///
    /// The device's queued work may take any time in total, as long as each kernel or copy stays
    /// within this limit. The worker sees progress only every 16 to 64 launches of a GPU's stream,
    /// and at the end of a recorded list. It can't tell which of the launches in between is
    /// running, so a hang is reported after this time multiplied by their number, and at most by
    /// 64.
    pub fn wait_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeouts.wait = timeout.into();
        self
    }

    /// Allows `count` restarts within any `window`; one more gives
    /// [`RestartLimit`](ze_safe::Error::RestartLimit). The default is 20 in a minute.
    ///
    /// The first restart is immediate. Later ones are delayed for longer as the limit comes closer,
    /// but never by more than a second.
    pub fn restart_limit(mut self, count: u32, window: Duration) -> Self {
        self.restart_limit = RestartLimit { count, window };
        self
    }

    /// How long a runtime's worker keeps spinning after its last command, before it sleeps. The
    /// default is 100 µs, and [`Duration::MAX`] means that it never sleeps.
    ///
    /// Waking a worker takes tens of microseconds, so choose a time that is longer than the pauses
    /// between your launches if their latency matters. The cost is one busy core for that long after
    /// each command, although the worker yields it to any other thread that is ready to run.
    pub fn spin_time(mut self, time: Duration) -> Self {
        self.spin_time = Some(time);
        self
    }

    /// Whether a runtime keeps a spare worker ready, with its driver loaded, so that a recovery
    /// need not wait for one to start. By default it doesn't.
    ///
    /// The cost is one sleeping process, with the memory of a loaded driver, and
    /// one thread in the application. The spare starts in the background, shortly after `spawn` and
    /// after each recovery. For a spare, [`Start::failures`] is one more than the failures so far,
    /// because it is used only after the current worker has failed.
    ///
    /// A recovery starts a new worker instead if the spare has died, if the device was lost, or if a
    /// workaround has been added since the spare started. It also starts a new one if there is an
    /// [`on_start`](Self::on_start) hook, and the number of failures is not the [`Start::failures`]
    /// that the hook saw when the spare started.
    pub fn spare_worker(mut self, enabled: bool) -> Self {
        self.spare_worker = enabled;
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
    /// The settings apply from the start if the cause can be detected on this machine, and
    /// otherwise from the first recovery after the crash. In both cases a warning goes to
    /// `tracing`, or to standard error if there is no subscriber. A variable that you have set
    /// yourself is never overridden.
    pub fn workarounds(mut self, enabled: bool) -> Self {
        self.workarounds = Some(enabled);
        self
    }

    /// Caches native binaries in this folder between runs. `None` turns the cache off. This
    /// overrides `ZE_SAFE_CACHE`. The default is `~/.cache/ze-safe`, except that the CPU device has
    /// no cache by default.
    pub fn cache(mut self, folder: Option<PathBuf>) -> Self {
        self.cache.folder = Some(folder);
        self
    }

    /// Sets the folder in which a failed build, a crash, a hang or a lost device leaves a file for
    /// `ze replay`. `None` turns that off, as it is by default. This overrides `ZE_SAFE_CAPTURE`.
    ///
    /// The file has the modules and the recent commands, but no contents of buffers unless
    /// `ZE_SAFE_CAPTURE_CONTENTS=1` is set in this process.
    pub fn capture(mut self, folder: Option<PathBuf>) -> Self {
        self.capture.folder = Some(folder);
        self
    }

    /// Starts workers as `program worker`, where `program` is the `ze` command of exactly this
    /// version, or another that calls [`serve`](crate::serve).
    ///
    /// By default the worker is this executable. Where that is impossible, as when this crate is in
    /// a shared library, the worker is the `ze` command on the `PATH`. Another program doesn't
    /// contain this executable's functions, so it supports neither
    /// [`spawn_worker`](Self::spawn_worker) nor `Stream::run_raw`.
    pub fn worker_program(mut self, program: impl Into<PathBuf>) -> Self {
        self.program = Some(program.into());
        self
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
            .field("capture", &self.capture.folder)
            .field("workarounds", &self.workarounds)
            .field("spin_time", &self.spin_time)
            .field("spare_worker", &self.spare_worker)
            .finish_non_exhaustive()
    }
}

/// The time-outs for a driver call, a module build and a wait. `None` means no limit.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For one driver call.
    pub call: Option<Duration>,
    /// For a build.
    pub build: Option<Duration>,
    /// For a wait that sees no progress.
    pub wait: Option<Duration>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            call: Some(Duration::from_secs(30)),
            build: Some(Duration::from_mins(5)),
            wait: Some(Duration::from_mins(5)),
        }
    }
}

/// Allows at most `count` restarts within any period of length `window`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RestartLimit {
    pub count: u32,
    pub window: Duration,
}

impl Default for RestartLimit {
    fn default() -> Self {
        Self {
            count: 20,
            window: Duration::from_mins(1),
        }
    }
}

/// A worker that is about to start. See [`Builder::on_start`].
#[derive(Debug)]
pub struct Start {
    pub(crate) failures: u32,
    pub(crate) builds: bool,
    pub(crate) environment: Vec<(OsString, OsString)>,
}

impl Start {
    /// How many workers of this runtime or [`Worker`](crate::Worker) have crashed, hung or lost
    /// their device so far, those that build modules included.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Whether this is a runtime's build worker, which only builds modules.
    pub fn is_for_builds(&self) -> bool {
        self.builds
    }

    /// Sets an environment variable in this worker only. It overrides [`Builder::env`].
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        let variable = (name.as_ref().into(), value.as_ref().into());
        self.environment.push(variable);
        self
    }
}
