//! The profiler, and the profile that it gives.

use std::path::Path;
use std::{fmt, fs};

use crate::api::Runtime;
use crate::core::ActiveProfile;
use crate::report::profile::{Log, Summary};
use crate::types::info::KernelTime;
use crate::types::{Error, Result};

impl Runtime {
    /// Starts recording when each launch, copy, fill and replay of this runtime runs on its device,
    /// and when the host waits, builds and recovers. The environment variable
    /// `ZE_SAFE_PROFILE=FILE` does the same for a runtime's whole life, with no change to the code.
    ///
    /// The profile continues across a recovery. Profiles may overlap, and don't affect each other.
    /// Submitting work is slower while any is being recorded.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the driver can't read a device's clock, which needs Level Zero 1.1.
    /// After a crash, a hang or the loss of a device, that error until the runtime has recovered.
    ///
    /// # Examples
    /// ```
    /// # #[cfg(feature = "cpu")] {
    /// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
    /// # let context = runtime.default_device()?.context()?;
    /// # let stream = context.stream()?;
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
    /// # let bytes = std::fs::read(path).unwrap();
    /// # // SAFETY: every launch in this example stays within its buffers.
    /// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
    /// # let saxpy = context.module(&spirv)?.kernel("saxpy")?;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let folder = folder.path();
    /// let profiler = runtime.start_profile()?;
    /// let x = stream.upload(&[1.0f32; 64])?;
    /// stream.launch(&saxpy, 64, (3.0f32, &x, &x, 64u32))?;
    /// stream.synchronize()?;
    ///
    /// let profile = profiler.finish();
    /// profile.save(folder.join("trace.json"))?; // for Perfetto
    /// print!("{profile}"); // a table of time by kernel
    /// assert_eq!(profile.kernels()[0].name, "saxpy");
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    #[doc(alias = "profiler_start", alias = "cudaProfilerStart")]
    pub fn start_profile(&self) -> Result<Profiler> {
        Ok(Profiler {
            profile: self.shared().start_profile()?,
            _runtime: self.clone(),
        })
    }
}

/// A profile that is being recorded, from [`Runtime::start_profile`]. Dropping it stops the
/// recording, and discards the profile. Like any other handle, it keeps its runtime alive.
#[must_use = "dropping a profiler discards its profile"]
pub struct Profiler {
    profile: ActiveProfile,
    /// The profile keeps the worker running, so `Runtime::shutdown` has to see it as a handle.
    _runtime: Runtime,
}

impl Profiler {
    /// Stops recording, and returns the profile. This also works after a crash.
    ///
    /// It doesn't wait for the device, so synchronize first: work that has not finished is left
    /// out. It waits up to five seconds for a worker to send its last times. In a forked child, the
    /// profile is empty.
    #[doc(alias = "profiler_stop", alias = "cudaProfilerStop")]
    pub fn finish(self) -> Profile {
        let log = self
            .profile
            .finish()
            .unwrap_or_else(|| Log::new(Vec::new()));
        let (trace, summary) = log.finish();
        Profile { trace, summary }
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").finish_non_exhaustive()
    }
}

/// What a [`Profiler`] has recorded.
///
/// It is displayed as a table of the device's time by kernel, followed by that of copies, fills and
/// replays, and by its [omissions](Self::omissions).
#[derive(Clone)]
pub struct Profile {
    trace: String,
    summary: Summary,
}

impl Profile {
    /// Returns the device's time for each kernel, longest first. It includes the launches in
    /// replays. Kernels of different modules that have the same name count as one.
    pub fn kernels(&self) -> &[KernelTime] {
        &self.summary.kernels
    }

    /// Returns a line of text for each kind of thing that the profile lacks, such as work that was
    /// lost in a crash. A complete profile has none.
    pub fn omissions(&self) -> &[String] {
        &self.summary.omissions
    }

    /// Returns the trace, in the JSON format of Chrome, which Perfetto opens. Its times
    /// are those of `CLOCK_MONOTONIC_RAW`. It stops growing at 128 MiB, which is about 800,000
    /// launches; [`kernels`](Self::kernels) still counts the later ones.
    pub fn trace(&self) -> &str {
        &self.trace
    }

    /// Writes the [trace](Self::trace) to a file, which it creates or replaces.
    ///
    /// # Errors
    /// [`Error::File`] if the file can't be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        fs::write(&path, &self.trace).map_err(|error| Error::file(path.as_ref(), error))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary.fmt(f)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile")
            .field("kernels", &self.kernels())
            .field("omissions", &self.omissions())
            .finish_non_exhaustive()
    }
}
