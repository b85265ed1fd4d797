//! Runs part of a test as an application in a process and a process group of its own, where it can
//! be signalled, counted and killed.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fmt};

use super::Process;

const IS_APPLICATION: &str = "ZE_TEST_APPLICATION";

/// Runs `body` in a new process. This comes first in its test, which that process runs too.
pub fn application(body: impl FnOnce()) -> Application {
    Application::start(body, || env::current_exe().unwrap())
}

/// In the application: tells the test something.
pub fn send_to_test(word: &str, value: impl fmt::Display) {
    println!("\n@{word} {value}");
}

/// In the application: waits until the test lets it proceed.
pub fn wait_for_test() {
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

pub struct Application {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Application {
    /// As [`application`], from the copy of this executable that `program` makes.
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

    /// Skips the application's output up to where it [`send_to_test`]s `word`, and returns the value.
    #[track_caller]
    pub fn expect(&mut self, word: &str) -> String {
        let (prefix, mut lines) = (
            format!("@{word} "),
            self.stdout.by_ref().lines().map_while(Result::ok),
        );
        let value = lines.find_map(|line| line.strip_prefix(&prefix).map(str::to_owned));
        value.unwrap_or_else(|| panic!("the application ended before it said `{word}`"))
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
