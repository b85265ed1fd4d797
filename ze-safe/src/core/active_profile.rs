//! One profile that is being recorded: its thread, and the file of `ZE_SAFE_PROFILE`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;
use std::{env, process, thread};

use parking_lot::{Mutex, RwLock};

use super::profiler::Profiles;
use super::{Session, block_on_timeout};
use crate::protocol::Inventory;
use crate::report::profile::Log;
use crate::types::{Error, Result, push_weak};

const VARIABLE: &str = "ZE_SAFE_PROFILE";

/// How often times are collected, and a file is written.
const INTERVAL: Duration = Duration::from_millis(50);

/// How long the exit waits for a file to be completed. A driver in this process may have hung.
const EXIT_LIMIT: Duration = Duration::from_secs(10);

/// The files that have to be completed if the process exits.
static FILES: Mutex<Vec<Weak<TraceFile>>> = Mutex::new(Vec::new());

/// A profile that is being recorded. Dropping it discards the profile.
#[derive(Debug)]
pub(crate) struct ActiveProfile {
    profiles: Arc<Profiles>,
    /// The number of this profile's log in `profiles`.
    log: u64,
    /// A forked child must not touch the profile, whose locks other threads may have held.
    process_id: u32,
}

impl ActiveProfile {
    /// Starts a profile, and a thread that collects its times and then calls `flush`.
    pub(super) fn start(
        profiles: &Arc<Profiles>,
        session: &RwLock<Arc<Session>>,
        inventory: &Inventory,
        flush: impl Fn() + Send + 'static,
    ) -> Result<Self> {
        let active = Self {
            log: profiles.open(session, inventory)?,
            profiles: Arc::clone(profiles),
            process_id: process::id(),
        };
        let (profiles, log) = (Arc::clone(profiles), active.log);
        let collect = move || {
            let mut pending = None;
            while profiles.with_log(log, |_| ()).is_some() {
                // A worker that is busy or hung gets no second request before it has replied.
                pending = pending.or_else(|| profiles.collect());
                match pending
                    .as_mut()
                    .map(|it| block_on_timeout(INTERVAL, |_| it))
                {
                    Some(Err(Error::Timeout)) => flush(),
                    _ => {
                        pending = None;
                        flush();
                        thread::sleep(INTERVAL);
                    }
                }
            }
        };
        let thread = thread::Builder::new().name("ze-profile".into());
        thread.spawn(collect).map_err(Error::no_thread)?;
        Ok(active)
    }

    /// Ends the profile. Returns `None` if it has ended already, or if this is a forked child.
    pub(crate) fn finish(&self) -> Option<Log> {
        self.is_from_this_process()
            .then(|| self.profiles.finish(self.log))?
    }

    fn is_from_this_process(&self) -> bool {
        self.process_id == process::id()
    }
}

impl Drop for ActiveProfile {
    fn drop(&mut self) {
        if self.is_from_this_process() {
            self.profiles.close(self.log);
        }
    }
}

/// The profile that `ZE_SAFE_PROFILE` asks for. Dropping this completes its file.
#[derive(Debug)]
pub(super) struct ProfileToFile(Arc<TraceFile>);

#[derive(Debug)]
struct TraceFile {
    profile: ActiveProfile,
    path: PathBuf,
    /// The file, or the error that has ended the writing.
    file: Mutex<io::Result<File>>,
}

impl ProfileToFile {
    pub(super) fn from_env(
        profiles: &Arc<Profiles>,
        session: &RwLock<Arc<Session>>,
        inventory: &Inventory,
    ) -> Result<Option<Self>> {
        static RUNTIMES: AtomicU32 = AtomicU32::new(0);
        let Some(pattern) = env::var_os(VARIABLE).filter(|it| !it.is_empty()) else {
            return Ok(None);
        };
        let path = file_name(&pattern, process::id(), RUNTIMES.fetch_add(1, Relaxed) + 1);
        let file = File::create(&path).map_err(|error| {
            let problem = format!("{error}; {VARIABLE} names it as the file for a trace");
            Error::file(&path, io::Error::new(error.kind(), problem))
        })?;
        let own = Arc::new(Mutex::new(Weak::<TraceFile>::new()));
        let shared = Arc::clone(&own);
        let flush = move || shared.lock().upgrade().iter().for_each(|it| it.flush());
        let file = Arc::new(TraceFile {
            profile: ActiveProfile::start(profiles, session, inventory, flush)?,
            path,
            file: Mutex::new(Ok(file)),
        });
        *own.lock() = Arc::downgrade(&file);
        push_weak(&mut FILES.lock(), Arc::downgrade(&file));
        complete_files_at_exit();
        Ok(Some(Self(file)))
    }
}

impl Drop for ProfileToFile {
    fn drop(&mut self) {
        self.0.complete();
    }
}

impl TraceFile {
    fn flush(&self) {
        let (mut file, profile) = (self.file.lock(), &self.profile);
        let text = profile.profiles.with_log(profile.log, Log::take_trace);
        append(&mut file, &text.unwrap_or_default());
    }

    /// Writes the end of the trace, and prints the table.
    fn complete(&self) {
        if !self.profile.is_from_this_process() {
            return;
        }
        let mut file = self.file.lock();
        let Some((text, summary)) = self.profile.finish().map(Log::finish) else {
            return;
        };
        append(&mut file, &text);
        let path = self.path.display();
        let report = match &*file {
            Ok(_) => format!("{VARIABLE}: wrote a trace to {path}\n{summary}"),
            Err(error) => format!("warning: could not write the trace {path}: {error}\n{summary}"),
        };
        let _ = io::stderr().write_all(report.as_bytes());
    }
}

fn append(file: &mut io::Result<File>, text: &str) {
    if let Ok(Err(error)) = file.as_mut().map(|it| it.write_all(text.as_bytes())) {
        *file = Err(error);
    }
}

/// Registers an exit handler that completes the trace files. Exit handlers run in reverse order, so
/// it runs before those of the drivers that are already loaded.
#[allow(unsafe_code, reason = "only libc registers an exit handler")]
fn complete_files_at_exit() {
    extern "C" fn complete_files() {
        // In a forked child, a thread that no longer exists may hold the lock.
        let Some(files) = FILES.try_lock_for(INTERVAL) else {
            return;
        };
        let files: Vec<_> = files.iter().filter_map(Weak::upgrade).collect();
        for file in files
            .into_iter()
            .filter(|it| it.profile.is_from_this_process())
        {
            // Another thread does this, so that a driver that has hung can't block the exit.
            let (running, ended) = mpsc::channel::<()>();
            let _ = thread::Builder::new().spawn(move || (file.complete(), drop(running)));
            let _ = ended.recv_timeout(EXIT_LIMIT);
        }
    }
    // SAFETY: the handler takes no arguments, and doesn't unwind.
    unsafe { libc::atexit(complete_files) };
}

/// The file for a process's runtime number `runtime`, counted from 1. `%p` stands for the process
/// id, and each runtime after the first gets its number before the extension.
fn file_name(pattern: &OsString, process_id: u32, runtime: u32) -> PathBuf {
    let mut bytes = pattern.as_bytes().to_vec();
    while let Some(at) = bytes.windows(2).position(|it| it == b"%p") {
        bytes.splice(at..at + 2, process_id.to_string().into_bytes());
    }
    let path = PathBuf::from(OsString::from_vec(bytes));
    // There is only one of a pipe or a device, such as `/dev/null`.
    if runtime == 1 || path.metadata().is_ok_and(|it| !it.is_file()) {
        return path;
    }
    let numbered = path.with_extension(runtime.to_string());
    numbered.with_added_extension(Path::extension(&path).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_process_and_runtime_gets_a_file_of_its_own() {
        for (pattern, runtime, expected) in [
            ("out/trace.json", 1, "out/trace.json"),
            ("out/trace.json", 2, "out/trace.2.json"),
            ("%p/trace-%p", 3, "77/trace-77.3"),
            ("/dev/null", 2, "/dev/null"),
        ] {
            assert_eq!(file_name(&pattern.into(), 77, runtime), Path::new(expected));
        }
    }
}
