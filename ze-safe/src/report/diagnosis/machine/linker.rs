//! Asks the dynamic linker which file it would load for a library, and what would stop it.
//!
//! The linker runs as a child process in the mode that `ldd` uses, in which it maps and relocates
//! libraries but calls none of their initialisers. That takes milliseconds, so it happens only after
//! a failure, or when a rule depends on the driver's version.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use super::{Library, Machine};

/// The linker's answer for one library.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resolution {
    /// The file, or `None` if the library is not installed.
    pub library: Option<Library>,
    pub problem: Option<LinkProblem>,
}

/// Why a library that is installed can't be loaded.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LinkProblem {
    /// It needs the library with this name, which is not installed.
    MissingDependency(String),
    /// It needs a newer build of the library at `path`, which defines this symbol version.
    MissingVersion { path: PathBuf, version: String },
    /// None of the libraries that it needs defines this symbol.
    MissingSymbol(String),
    /// It, or a library that it needs, is not a valid library. This holds the linker's reason.
    Invalid(String),
    /// The linker doesn't search its folder, or this user may not read it.
    Unreachable,
}

impl Machine {
    /// Resolves a library's name or path. Where the linker can't be asked, as on a fake machine,
    /// the answer is the first file in the usual folders.
    pub(crate) fn resolve(&self, name: &str) -> Resolution {
        let mut known = self.resolutions.borrow_mut();
        let resolution = known.entry(name.to_owned()).or_insert_with(|| {
            let traced = self.trace(name).map(|it| parse(name, &it));
            let Resolution { library, problem } = traced.clone().unwrap_or_default();
            let is_unseen = traced.is_some() && library.is_none();
            Resolution {
                library: library.or_else(|| self.libraries(name).next()),
                problem: problem.or(is_unseen.then_some(LinkProblem::Unreachable)),
            }
        });
        resolution.clone()
    }

    /// Has the linker add the library to this executable, so that the executable's own search path
    /// and libraries count as they do for `dlopen`.
    fn trace(&self, name: &str) -> Option<Output> {
        let shares_libraries = fs::canonicalize(self.path("/usr")).ok()? == Path::new("/usr");
        // These characters separate the entries of `LD_PRELOAD`.
        if !shares_libraries || name.contains([' ', ':']) {
            return None;
        }
        let inherited = ["LD_LIBRARY_PATH", "GLIBC_TUNABLES"].into_iter();
        let preloaded = self.variable("LD_PRELOAD").unwrap_or_default();
        let (linker, executable) = (this_linker()?, env::current_exe().ok()?);
        // The file may have been deleted, or the program started as an argument of the linker.
        if !executable.exists() || executable == linker {
            return None;
        }
        Command::new(linker)
            .arg(executable)
            .env_clear()
            .envs(inherited.filter_map(|it| Some((it, self.variable(it)?))))
            .envs(["LD_TRACE_LOADED_OBJECTS", "LD_WARN", "LD_BIND_NOW"].map(|it| (it, "1")))
            .env("LD_PRELOAD", format!("{preloaded}:{name}"))
            .output()
            .ok()
    }
}

/// The path of the dynamic linker that loaded this process.
fn this_linker() -> Option<PathBuf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let mut paths = maps.lines().filter_map(|it| Some(&it[it.find('/')?..]));
    // glibc before 2.34 names the file after its own version.
    let path = paths.find(|it| it.contains("/ld-linux") || it.contains("/ld-2."));
    path.map(PathBuf::from)
}

fn parse(name: &str, output: &Output) -> Resolution {
    let listing = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    // A line is `NAME => PATH (ADDRESS)`, `PATH (ADDRESS)` or `NAME => not found`.
    let path = listing.lines().find_map(|line| {
        let entry = line.trim_start().rsplit_once(" (0x")?.0;
        let (asked, path) = entry.split_once(" => ").unwrap_or((entry, entry));
        let file = asked.rsplit('/').next()?;
        (asked == name || file.starts_with(name)).then_some(path)
    });
    let missing = || {
        let mut lines = listing.lines();
        let name = lines.find_map(|it| it.trim().strip_suffix(" => not found"))?;
        Some(LinkProblem::MissingDependency(name.to_owned()))
    };
    let problem = match path {
        Some(path) => missing()
            .or_else(|| missing_version(&errors))
            .or_else(|| missing_symbol(&errors, path)),
        // The linker dies of SIGBUS if a file ends before its segments do.
        None if output.status.code().is_none() => Some(LinkProblem::Invalid(
            "the dynamic linker crashes on it, or on a library that it needs".to_owned(),
        )),
        None => refusal(&errors, name),
    };
    Resolution {
        library: path.and_then(|it| Library::at(Path::new(it))),
        problem,
    }
}

/// Reads lines such as ``PROGRAM: PATH: version `GLIBCXX_3.4.32' not found (required by PATH)``,
/// and returns the newest version that the first library among them lacks.
fn missing_version(errors: &str) -> Option<LinkProblem> {
    let mut missing = errors.lines().filter_map(|line| {
        let (start, rest) = line.split_once(": version `")?;
        Some((
            start.rsplit(": ").next()?,
            rest.split_once("' not found")?.0,
        ))
    });
    let first = missing.next()?;
    let numbers = |version: &str| {
        let parts = version.split(['_', '.']);
        Vec::from_iter(parts.filter_map(|it| it.parse::<u32>().ok()))
    };
    let same_library = missing.filter(|it| it.0 == first.0).chain([first]);
    let (path, version) = same_library.max_by_key(|it| numbers(it.1))?;
    Some(LinkProblem::MissingVersion {
        path: path.into(),
        version: version.to_owned(),
    })
}

/// Reads `undefined symbol: NAME\t(PATH)`. Other libraries may lack symbols that they never use.
fn missing_symbol(errors: &str, path: &str) -> Option<LinkProblem> {
    let end = format!("\t({path})");
    let mut lines = errors.lines();
    let symbol = lines.find_map(|it| it.strip_prefix("undefined symbol: ")?.strip_suffix(&end))?;
    Some(LinkProblem::MissingSymbol(symbol.to_owned()))
}

/// Reads why the linker rejected the library's file, or that of a library that it needs.
fn refusal(errors: &str, name: &str) -> Option<LinkProblem> {
    let own = format!("'{name}' from LD_PRELOAD cannot be preloaded (");
    let reason = errors.lines().find_map(|line| {
        let own = line.split_once(&own);
        let own = own.and_then(|it| it.1.strip_suffix("): ignored."));
        let of_dependency = line.split_once("error while loading shared libraries: ");
        own.or(of_dependency.map(|it| it.1))
    })?;
    (reason != "cannot open shared object file").then(|| LinkProblem::Invalid(reason.to_owned()))
}
