//! The folder that captures go to, and the settings that choose it.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::UNIX_EPOCH;
use std::{env, process};

use super::{Build, Capture, Failure, Platform};
use crate::types::{Error, Result, is_off};

const FOLDER_VARIABLE: &str = "ZE_SAFE_CAPTURE";
const CONTENTS_VARIABLE: &str = "ZE_SAFE_CAPTURE_CONTENTS";

/// The most captures that a process writes of builds, and also of other work. They are counted
/// separately, so that a program that tries many builds still gets a capture of a later crash.
const MAX_FILES: u32 = 16;

/// The capture settings of a builder. Whatever is not set here comes from the environment.
#[derive(Clone, Debug, Default)]
pub struct CaptureSettings {
    /// The folder, where `Some(None)` turns captures off.
    pub folder: Option<Option<PathBuf>>,
}

/// A folder that captures are written to.
#[derive(Clone, Debug)]
pub struct CaptureFolder {
    path: PathBuf,
    /// Whether the user has asked for the contents of buffers.
    pub(crate) has_contents: bool,
}

impl CaptureSettings {
    /// Creates the folder, unless captures are off.
    ///
    /// # Errors
    /// [`Error::File`] if it can't be created, and [`Error::Invalid`] for a mistyped variable.
    pub fn open(&self) -> Result<Option<CaptureFolder>> {
        let variable = |name| env::var_os(name).filter(|it| !it.is_empty() && !is_off(it));
        let from_env = || variable(FOLDER_VARIABLE).map(PathBuf::from);
        let Some(folder) = self.folder.clone().unwrap_or_else(from_env) else {
            return Ok(None);
        };
        let contents = variable(CONTENTS_VARIABLE);
        if let Some(value) = contents.as_ref().filter(|&it| it != "1") {
            return Err(Error::invalid(
                format!("{CONTENTS_VARIABLE} is {value:?}, which is neither `0` nor `1`"),
                "set it to `1` to have the contents of buffers in captures, or unset it",
            ));
        }
        let create = |path| create_folder(&folder).map(|()| path);
        Ok(Some(CaptureFolder {
            path: (path::absolute(&folder).and_then(create))
                .map_err(|error| Error::file(&folder, error))?,
            has_contents: contents.is_some(),
        }))
    }
}

impl CaptureFolder {
    /// Writes the capture of a failed build, and makes `error` name the file. It does nothing unless
    /// that is a rejected build, a crash, a hang or a lost device.
    pub fn save_build(&self, build: &Build, platform: Platform, error: &mut Error) {
        if let Some(failure) = Failure::of(error) {
            self.save(&Capture::of_build(build, platform, failure), error);
        }
    }

    /// Writes a capture, and makes `error` name the file. If it can't, it prints a warning.
    pub(crate) fn save(&self, capture: &Capture, error: &mut Error) {
        static COUNTS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
        let count = &COUNTS[usize::from(capture.commands.is_empty())];
        let path = match count.fetch_update(Relaxed, Relaxed, |it| it.checked_add(1)) {
            Ok(..MAX_FILES) => self.write_or_warn(capture),
            Ok(MAX_FILES) => {
                let problem = format!("this process has reached its limit of {MAX_FILES}");
                return self.warn(&problem);
            }
            _ => return,
        };
        // Lossy, because serde rejects a path that isn't UTF-8.
        let path = path.map(|it| it.to_string_lossy().into_owned().into());
        match error {
            Error::Build { capture, .. } => *capture = path.map(PathBuf::into_boxed_path),
            Error::Crashed(report) | Error::Hung(report) | Error::DeviceLost(report) => {
                Arc::make_mut(report).capture = path;
            }
            _ => {}
        }
    }

    /// Writes a capture that is removed again when the result is dropped. It is therefore left only
    /// if the process dies first.
    pub(crate) fn save_until_dropped(&self, capture: &Capture) -> Option<RemoveOnDrop> {
        self.write_or_warn(capture).map(RemoveOnDrop)
    }

    fn write_or_warn(&self, capture: &Capture) -> Option<PathBuf> {
        let write = |bytes: Vec<u8>| self.write(&bytes).map_err(|it| it.to_string());
        let written = capture.to_bytes().and_then(write);
        written.map_err(|problem| self.warn(&problem)).ok()
    }

    /// Writes a new file that only this user can read, and that has its name only once it is complete.
    fn write(&self, bytes: &[u8]) -> io::Result<PathBuf> {
        let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        // Processes in different containers can have the same id.
        let random = RandomState::new().hash_one(()) as u32;
        let name = format!("{seconds}-{}-{random:08x}.zecapture", process::id());
        let (path, partial) = (
            self.path.join(&name),
            self.path.join(format!(".{name}.partial")),
        );
        create_folder(&self.path)?;
        let mut options = File::options();
        let mut file = (options.write(true).create_new(true).mode(0o600)).open(&partial)?;
        let partial = RemoveOnDrop(partial);
        file.write_all(bytes)?;
        // A failing GPU may yet take the machine down.
        file.sync_all()?;
        fs::rename(&partial.0, &path).map(|()| path)
    }

    /// This avoids `tracing` and the lock of standard error, because it runs while a failure is being
    /// recorded, which a thread that holds their locks may be waiting for.
    fn warn(&self, problem: &str) {
        let folder = self.path.display();
        let line = format!("warning: could not write a capture to {folder}: {problem}\n");
        let _ = rustix::io::write(io::stderr(), line.as_bytes());
    }
}

fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes a file, if it still exists.
#[derive(Debug)]
pub(crate) struct RemoveOnDrop(PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
