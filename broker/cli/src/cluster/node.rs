//! One process of a local cluster.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::{env, fmt};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal};

const RECENT_LOG_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum State {
    Stopped,
    Starting,
    /// With its address.
    Running(String),
}

pub struct Node {
    pub role: &'static str,
    pub id: i32,
    pub state: State,
    dir: PathBuf,
    overrides: Vec<String>,
    child: Option<Child>,
    /// Where the latest run's part of the log begins.
    log_position: u64,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.id)
    }
}

impl Node {
    /// Writes the node's file. Its paths are relative to `dir`, so that none needs escaping.
    pub fn new(
        dir: &Path,
        role: &'static str,
        id: i32,
        settings: &str,
        overrides: &[String],
    ) -> anyhow::Result<Self> {
        let (dir, overrides) = (dir.to_owned(), overrides.to_vec());
        let node = Self { role, id, state: State::Stopped, dir, overrides, child: None, log_position: 0 };
        let (name, path) = (node.name(), node.dir.join(node.file_name()));
        let text = format!(
            "# Each run of `millrace cluster` writes this anew.\n\
             process.roles={role}\nnode.id={id}\nlog.dirs={name}\n{settings}"
        );
        fs::write(&path, text).with_context(|| format!("cannot write {path:?}"))?;
        Ok(node)
    }

    pub fn name(&self) -> String {
        if self.role == "broker" { format!("broker-{}", self.id) } else { self.role.to_owned() }
    }

    fn file_name(&self) -> String {
        self.name() + ".properties"
    }

    pub fn log_path(&self) -> PathBuf {
        self.dir.join(self.name() + ".log")
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        ensure!(self.child.is_none(), "{self} is running already");
        let path = self.log_path();
        let log = File::options().create(true).append(true).open(&path);
        let log = log.with_context(|| format!("cannot write {path:?}"))?;
        self.log_position = log.metadata()?.len();
        let child = Command::new(env::current_exe().context("cannot find this program's own file")?)
            .args(["cluster-node", "--", &std::process::id().to_string(), &self.file_name()])
            .args(&self.overrides)
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            // Out of the reach of Ctrl-C, so that the controller outlasts the brokers.
            .process_group(0)
            .spawn();
        self.child = Some(child.with_context(|| format!("cannot start {self}"))?);
        self.state = State::Starting;
        Ok(())
    }

    pub fn signal(&self, signal: Signal) {
        // A child that has not been waited for keeps its pid, so this can't hit another process.
        if let Some(child) = &self.child {
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    /// Says whether the state has changed.
    pub fn poll(&mut self) -> bool {
        if self.child.take_if(|child| !matches!(child.try_wait(), Ok(None))).is_some() {
            self.state = State::Stopped;
            return true;
        }
        if self.state != State::Starting {
            return false;
        }
        let log = self.recent_log();
        let address = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
        // A log in JSON closes its line after the port.
        let address = address.map(|(line, _)| line.trim_end_matches(|last: char| !last.is_ascii_digit()));
        address.map(|address| self.state = State::Running(address.to_owned())).is_some()
    }

    pub fn recent_log(&self) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(self.log_path()).and_then(|mut log| {
            log.seek(SeekFrom::Start(self.log_position))?;
            log.take(RECENT_LOG_BYTES).read_to_end(&mut bytes)
        });
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[derive(clap::Args)]
pub struct NodeArgs {
    parent: i32,
    file: PathBuf,
    overrides: Vec<String>,
}

/// The child's `main`. It stops with its parent, even if that is killed.
pub fn serve(args: &NodeArgs) -> ExitCode {
    let is_tied = set_parent_process_death_signal(Some(Signal::TERM)).is_ok();
    if !is_tied || getppid() != Pid::from_raw(args.parent) {
        return ExitCode::FAILURE;
    }
    millrace_server::run(Some(&args.file), &args.overrides)
}
