//! Runs commands against a broker of the test's own, as a person at a terminal would.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use millrace_tests::{Broker, Setup, Signal, millrace_path, wait_for, wait_until};
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub struct Terminal {
    pub broker: Broker,
}

impl Terminal {
    pub fn new() -> Self {
        Self::with(Broker::setup())
    }

    pub fn with(setup: Setup) -> Self {
        let setup = setup
            .set("offsets.topic.num.partitions", 1)
            .set("group.initial.rebalance.delay.ms", 0)
            .set("group.min.session.timeout.ms", 100);
        Self { broker: setup.start() }
    }

    /// `line` is split at spaces. It runs in the broker's home, and is told the broker's address.
    pub fn command(&self, line: &str) -> Command {
        let mut command = millrace(line);
        if !["dump-log", "completions"].iter().any(|offline| line.starts_with(offline)) {
            command.args(["--bootstrap-server", self.broker.address()]);
        }
        command.current_dir(self.broker.home());
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    pub fn pipe(&self, input: impl AsRef<[u8]>, line: &str) -> Ended {
        let mut running = self.start(line);
        running.type_in(input);
        running.wait()
    }

    pub fn run(&self, line: &str) -> Ended {
        self.start(line).wait()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).expect("one JSON document")
    }

    #[track_caller]
    pub fn json_lines(&self, line: &str) -> Vec<Value> {
        parse_lines(&self.ok(&format!("{line} --json")))
    }

    #[track_caller]
    pub fn create(&self, topic: &str, partitions: usize) {
        self.ok(&format!("topics --create --topic {topic} --partitions {partitions}"));
    }

    pub fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.broker.home().join(name), content).unwrap();
    }

    /// One field of each row of `groups --describe`.
    #[track_caller]
    pub fn group_column(&self, group: &str, key: &str) -> Value {
        column(&self.json(&format!("groups --describe --group {group}")), key)
    }

    /// Waits until the group is stable, with members that hold so many partitions, the most first.
    #[track_caller]
    pub fn wait_for_shares(&self, group: &str, expected: &[u64]) {
        wait_until(&format!("the shares {expected:?} in {group}"), || {
            let described = self.run(&format!("groups --describe --members --json --group {group}"));
            let members: Vec<Value> = serde_json::from_slice(&described.stdout).unwrap_or_default();
            let mut shares: Vec<_> =
                members.iter().filter_map(|member| member["partition_count"].as_u64()).collect();
            shares.sort_by(|a, b| b.cmp(a));
            shares == expected
        });
    }
}

pub fn millrace(line: &str) -> Command {
    let mut command = Command::new(millrace_path());
    command.args(line.split_whitespace());
    command
}

pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().expect("an array of rows").iter().map(|row| row[key].clone()).collect()
}

pub fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect("a line of JSON")).collect()
}

/// The lines that are not blank, with single spaces between their words.
pub fn squeezed(text: &str) -> Vec<String> {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}

/// Killed when dropped.
pub struct Running {
    pub child: Child,
    files: TempDir,
}

impl Running {
    pub fn start(command: Command) -> Self {
        Self::start_with(command, |path| File::create(path).unwrap().into())
    }

    /// Standard output is a pipe, in `child.stdout`.
    pub fn start_piped(command: Command) -> Self {
        Self::start_with(command, |_| Stdio::piped())
    }

    pub fn start_with(mut command: Command, stdout: impl FnOnce(&Path) -> Stdio) -> Self {
        let files = tempfile::tempdir().unwrap();
        command.stdin(Stdio::piped()).stdout(stdout(&files.path().join("stdout")));
        let child = command.stderr(File::create(files.path().join("stderr")).unwrap()).spawn().unwrap();
        Self { child, files }
    }

    pub fn type_in(&mut self, input: impl AsRef<[u8]>) {
        // A command that fails early does not read its input.
        let _ = self.child.stdin.as_mut().unwrap().write_all(input.as_ref());
    }

    /// The whole lines printed so far.
    pub fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(self.path("stdout")).unwrap();
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for_line(&self, line: &str) {
        wait_until(&format!("the line {line:?}"), || self.lines().iter().any(|printed| printed == line));
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("stderr")).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn end_with(mut self, signal: Signal) -> Ended {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.ended()
    }

    /// Ends the input, and waits for the command to end.
    #[track_caller]
    pub fn wait(mut self) -> Ended {
        drop(self.child.stdin.take());
        self.ended()
    }

    #[track_caller]
    fn ended(&mut self) -> Ended {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        Ended { status, stdout: fs::read(self.path("stdout")).unwrap_or_default(), stderr: self.stderr() }
    }

    fn path(&self, stream: &str) -> PathBuf {
        self.files.path().join(stream)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ended {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ended {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        self.text()
    }

    #[track_caller]
    pub fn fails(&self, status: i32, message: &str) {
        assert!(self.stderr.contains(message), "expected {message:?} in {:?}", self.stderr);
        assert_eq!(self.status.code(), Some(status), "{}", self.stderr);
    }
}
