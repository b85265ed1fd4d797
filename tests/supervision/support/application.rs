//! Runs part of a test as an application in its own process and process group, so that the test can
//! signal it, count its resources and kill it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fmt};

use super::Process;

const IS_APPLICATION: &str = "ZE_TEST_APPLICATION";

/// Runs `body` in a new process. Call this first in a test, because the new process runs the same
/// test function up to this call.
pub fn application(body: impl FnOnce()) -> Application {
    Application::start(body, || env::current_exe().unwrap())
}

/// Called in the application. Sends a word and a value to [`Application::expect`].
pub fn send_to_test(word: &str, value: impl fmt::Display) {
    println!("\n@{word} {value}");
}

/// Called in the application. Blocks until the test calls [`Application::proceed`].
pub fn wait_for_test() {
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// The test's handle to the application's process, which is killed on drop.
pub struct Application {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Application {
    /// Like [`application`], but runs the copy of this executable whose path `program` returns.
    pub fn start<F: FnOnce(), P: AsRef<Path>>(body: F, program: impl FnOnce() -> P) -> Self {
        if env::var_os(IS_APPLICATION).is_some() {
            body();
            std::process::exit(0);
        }
        let (_crate, closure) = std::any::type_name::<F>().split_once("::").unwrap();
        let test = closure.trim_end_matches("::{{closure}}");
        let mut command = Command::new(program().as_ref());
        command
            .args([test, "--exact", "--nocapture"])
            .env(IS_APPLICATION, "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.process_group(0).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self { child, stdout }
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    /// Reads the application's output until it sends `word` with [`send_to_test`], and returns the
    /// value.
    #[track_caller]
    pub fn expect(&mut self, word: &str) -> String {
        let (prefix, mut lines) = (
            format!("@{word} "),
            self.stdout.by_ref().lines().map_while(Result::ok),
        );
        let value = lines.find_map(|line| line.strip_prefix(&prefix).map(str::to_owned));
        value.unwrap_or_else(|| panic!("the application ended before it sent `{word}`"))
    }

    #[track_caller]
    pub fn expect_process(&mut self, word: &str) -> Process {
        Process(self.expect(word).parse().unwrap())
    }

    pub fn proceed(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    /// Checks that the application succeeds, and returns the rest of its output.
    #[track_caller]
    pub fn succeeds(mut self) -> String {
        let mut rest = String::new();
        self.stdout.read_to_string(&mut rest).unwrap();
        assert!(!rest.contains("running 0 tests"));
        assert!(self.child.wait().unwrap().success(), "{rest}");
        rest
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
