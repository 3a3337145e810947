//! A `loadgen` process, and what it leaves behind.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use millrace_tests::requests::LATEST;
use millrace_tests::{Broker, Signal, Topic, loadgen_path, wait_for};
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Killed when dropped.
pub struct Loadgen {
    child: Child,
    home: TempDir,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Null if none was saved.
    pub json: Value,
}

impl Loadgen {
    /// `arguments` are split at spaces. They must name a broker or `--embedded`: the default address is not ours.
    pub fn start(arguments: &str) -> Self {
        Self::start_with(arguments, |_| {})
    }

    pub fn start_with(arguments: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut command = Command::new(loadgen_path());
        command.args(arguments.split_whitespace()).args(["--json", "json"]).current_dir(&home);
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(home.path().join(name)).unwrap());
        adjust(command.stdin(Stdio::null()).stdout(stdout).stderr(stderr));
        Self { child: command.spawn().unwrap(), home }
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home.path().join(name)).unwrap_or_default()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Ended {
        let code = wait_for("loadgen to end", || self.child.try_wait().unwrap()).code();
        let json = serde_json::from_str(&self.read("json")).unwrap_or_default();
        Ended { code, stdout: self.read("stdout"), stderr: self.read("stderr"), json }
    }
}

impl Drop for Loadgen {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn failed_with(self, message: &str) -> Self {
        assert!(matches!(self.code, Some(1 | 2)) && self.stderr.contains(message), "{message:?}: {self:#?}");
        self
    }

    /// The lines of standard output, with the whole part of each number as `N` and each decimal as `d`.
    pub fn shapes(&self) -> Vec<String> {
        let shape = |line: &str| {
            let mut shape = String::new();
            for letter in line.chars() {
                match letter {
                    '0'..='9' if shape.trim_end_matches('d').ends_with("N.") => shape.push('d'),
                    '0'..='9' if shape.ends_with('N') => {}
                    '0'..='9' => shape.push('N'),
                    _ => shape.push(letter),
                }
            }
            shape
        };
        self.stdout.lines().map(shape).collect()
    }
}

pub fn start(broker: &Broker, arguments: &str) -> Loadgen {
    Loadgen::start(&format!("{arguments} --bootstrap-server {}", broker.address()))
}

#[track_caller]
pub fn run(broker: &Broker, arguments: &str) -> Ended {
    start(broker, arguments).wait()
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn topic(name: &str) -> Topic {
    Topic { name: name.to_owned(), ..Topic::unknown() }
}

/// Of the first partition of `perf`.
pub fn end_offset(broker: &Broker) -> i64 {
    broker.client().offset(&topic("perf"), 0, LATEST)
}

pub fn file(broker: &Broker, name: &str, content: &str) -> PathBuf {
    let path = broker.home().join(name);
    fs::write(&path, content).unwrap();
    path
}
