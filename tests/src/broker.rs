//! A `millrace server` process on a free loopback port, in a temporary folder.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::{Client, millrace_path, wait_for, wait_until};

const READY: &str = "listening on ";

/// How to start a broker. It has two shards unless `num.shards` is set.
pub struct Setup {
    home: TempDir,
    subcommand: &'static str,
    overrides: BTreeMap<String, String>,
    file: Option<PathBuf>,
    ulimits: Vec<String>,
    user: Option<u32>,
}

/// A broker that has ended.
#[derive(Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub log: String,
}

impl Setup {
    /// The broker's working directory, removed with it. `log.dirs` is its subfolder `data`.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.overrides.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn set_all(mut self, settings: impl IntoIterator<Item = (String, String)>) -> Self {
        self.overrides.extend(settings);
        self
    }

    /// Drops an override, such as one of the defaults: `listeners`, `log.dirs`, `num.shards`, `http.listener`.
    pub fn unset(mut self, key: &str) -> Self {
        self.overrides.remove(key);
        self
    }

    /// Passes a `server.properties` with this content.
    pub fn file(mut self, content: impl AsRef<[u8]>) -> Self {
        let path = self.home().join("server.properties");
        fs::write(&path, content).expect("the properties file is written");
        self.file = Some(path);
        self
    }

    /// Sets a soft and hard limit, given as to the shell's `ulimit`: `-n 4096`.
    pub fn ulimit(mut self, limit: &str) -> Self {
        self.ulimits.push(format!("ulimit {limit} && "));
        self
    }

    /// Needs the test to run as root.
    pub fn user(mut self, uid: u32) -> Self {
        std::os::unix::fs::chown(self.home(), Some(uid), Some(uid)).expect("root may give the folder away");
        // That user may be unable to reach the build folder.
        let copy = self.home().join("millrace");
        if fs::hard_link(millrace_path(), &copy).is_err() {
            // In a process of its own, so that no other test's child inherits the file open for writing.
            assert!(
                Command::new("cp").arg(millrace_path()).arg(&copy).status().expect("cp starts").success()
            );
        }
        self.user = Some(uid);
        self
    }

    /// Runs `millrace controller`, without the default overrides.
    pub fn controller(mut self) -> Self {
        self.subcommand = "controller";
        self.overrides.retain(|key, _| key == "http.listener");
        self
    }

    /// One that has not been started.
    pub fn stopped(self) -> Broker {
        Broker { setup: self, child: None, is_paused: false, address: String::new() }
    }

    #[track_caller]
    pub fn start(self) -> Broker {
        let mut broker = self.stopped();
        broker.restart();
        broker
    }

    /// Expects the broker to refuse to start.
    #[track_caller]
    pub fn refusal(self) -> Exit {
        self.stopped().refusal()
    }

    fn log_path(&self) -> PathBuf {
        self.home().join("broker.log")
    }

    fn spawn(&self) -> Child {
        let log = File::create(self.log_path()).expect("the log file is created");
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("{}exec \"$0\" \"$@\"", self.ulimits.concat()));
        match self.user {
            Some(uid) => command.arg(self.home().join("millrace")).uid(uid).gid(uid),
            None => command.arg(millrace_path()),
        };
        command.arg(self.subcommand).args(&self.file);
        for (key, value) in &self.overrides {
            command.arg("--override").arg(format!("{key}={value}"));
        }
        command.current_dir(self.home()).stdin(Stdio::null());
        command.stdout(log.try_clone().expect("the log file is shared")).stderr(log);
        command.spawn().expect("the broker's process starts")
    }
}

/// Killed when dropped. A failing test shows its log, and a panic in the broker fails the test.
pub struct Broker {
    setup: Setup,
    child: Option<Child>,
    is_paused: bool,
    address: String,
}

impl Broker {
    pub fn setup() -> Setup {
        let home = tempfile::Builder::new().prefix("millrace-test-").tempdir().expect("a temporary folder");
        let data = home.path().join("data");
        Setup {
            home,
            subcommand: "server",
            overrides: BTreeMap::new(),
            file: None,
            ulimits: Vec::new(),
            user: None,
        }
        .set("listeners", "PLAINTEXT://127.0.0.1:0")
        .set("log.dirs", data.display())
        .set("num.shards", 2)
        .set("http.listener", "")
    }

    #[track_caller]
    pub fn start() -> Self {
        Self::setup().start()
    }

    /// `HOST:PORT`, which changes with each `restart`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Of the listeners that have been logged so far, in the order of `listeners`.
    pub fn addresses(&self) -> Vec<String> {
        self.log().split_inclusive('\n').filter_map(listening_address).collect()
    }

    pub fn port(&self) -> u16 {
        self.address.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).expect("the address has a port")
    }

    /// `HOST:PORT` of the HTTP listener, which is off unless the test sets `http.listener`.
    #[track_caller]
    pub fn http_address(&self) -> String {
        wait_for("the HTTP listener", || {
            let log = self.log();
            let line = log.split_once("HTTP is at ")?.1.split_once('\n')?.0;
            Some(line.split_once("://")?.1.trim_end_matches(|c: char| !c.is_ascii_digit()).to_owned())
        })
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }

    pub fn home(&self) -> &Path {
        self.setup.home()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home().join("data")
    }

    /// A partition's segment files under `data_dir`, oldest first.
    pub fn segments(&self, topic: &str, partition: i32) -> Vec<PathBuf> {
        let folder = fs::read_dir(self.data_dir().join(format!("{topic}-{partition}")));
        let paths = folder.into_iter().flatten().flatten().map(|entry| entry.path());
        let mut segments: Vec<_> =
            paths.filter(|path| path.extension().is_some_and(|e| e == "log")).collect();
        segments.sort();
        segments
    }

    /// All that the latest process has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.setup.log_path()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the broker's log"), || self.log().contains(text));
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the broker is running").id()
    }

    /// The most memory that the process has had resident.
    pub fn peak_resident_bytes(&self) -> usize {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("the process has a status");
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        kib.expect("the broker is alive").trim().parse::<usize>().expect("a number") << 10
    }

    /// Changes a setting for the next start.
    pub fn set(&mut self, key: &str, value: impl Display) {
        self.setup.overrides.insert(key.to_owned(), value.to_string());
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some()
    }

    /// Running, and not paused by SIGSTOP.
    pub fn is_awake(&self) -> bool {
        self.is_running() && !self.is_paused
    }

    pub fn signal(&mut self, signal: Signal) {
        let child = self.child.as_ref().expect("the broker is running");
        kill_process(Pid::from_child(child), signal).expect("the signal is sent");
        self.is_paused = signal == Signal::STOP;
        if self.is_paused {
            // The other threads run on until the one that takes the signal is scheduled.
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(Pid::from_child(child)), stopped).expect("the child can be waited for");
        }
    }

    /// Sends `signal`, and waits for the process to end.
    #[track_caller]
    pub fn end_with(&mut self, signal: Signal) -> Exit {
        self.signal(signal);
        self.await_exit()
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> Exit {
        let child = self.child.as_mut().expect("the broker is running");
        let status = wait_for("the broker to end", || child.try_wait().expect("the child can be waited for"));
        self.ended(status)
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        self.end_with(Signal::KILL);
    }

    /// SIGTERM, expecting a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        let exit = self.end_with(Signal::TERM);
        assert!(exit.status.success(), "the broker ended with {}", exit.status);
    }

    /// Starts it again on the same data and a new port, after `kill -9` if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.launch();
        self.await_start();
    }

    /// Like `restart`, but does not wait.
    #[track_caller]
    pub fn launch(&mut self) {
        if self.child.is_some() {
            self.kill();
        }
        self.child = Some(self.setup.spawn());
    }

    #[track_caller]
    pub fn await_start(&mut self) {
        if let Err(exit) = self.try_await_start() {
            panic!("the broker did not start: {}", exit.status);
        }
    }

    /// For clients that outlive the restart.
    #[track_caller]
    pub fn restart_on_same_port(&mut self) {
        self.set("listeners", format!("PLAINTEXT://{}", self.address));
        // Another test's connection may hold the port for a while.
        wait_until("the port to be free again", || match self.try_restart() {
            Err(exit) if exit.log.contains("in use") => false,
            Err(exit) => panic!("the broker did not start: {}", exit.status),
            Ok(()) => true,
        });
    }

    /// Expects the next start to be refused.
    #[track_caller]
    pub fn refusal(&mut self) -> Exit {
        let exit = self.try_restart().expect_err("the broker refuses to start");
        assert!(exit.status.code().is_some_and(|code| code != 0), "it ended with {}", exit.status);
        exit
    }

    #[track_caller]
    fn try_restart(&mut self) -> Result<(), Exit> {
        self.launch();
        self.try_await_start()
    }

    #[track_caller]
    fn try_await_start(&mut self) -> Result<(), Exit> {
        let outcome = wait_for("the broker to listen", || {
            let status = self.child.as_mut()?.try_wait().expect("the child can be waited for");
            status.map(Err).or_else(|| listening_address(&self.log()).map(Ok))
        });
        self.address = outcome.map_err(|status| self.ended(status))?;
        Ok(())
    }

    #[track_caller]
    fn ended(&mut self, status: ExitStatus) -> Exit {
        self.child = None;
        let log = self.log();
        assert!(!log.contains("panicked at"), "the broker panicked");
        Exit { status, log }
    }
}

fn listening_address(log: &str) -> Option<String> {
    let line = log.split_once(READY)?.1.split_once('\n')?.0;
    let address = line.split_whitespace().next()?.trim_end_matches(|c: char| !c.is_ascii_digit());
    Some(address.to_owned())
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of the broker's log ---\n{}",
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        } else {
            assert!(!log.contains("panicked at"), "the broker panicked:\n{log}");
        }
    }
}
