//! A Millrace broker in a child process, for when no other is at hand. The child is this program again.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, bail};
use tempfile::TempDir;

use crate::output::note;

const FOLDER_PREFIX: &str = "loadgen-broker-";
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// The magic numbers of tmpfs and ramfs, where a broker would look faster than it is and could fill memory.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

pub struct Embedded {
    pub address: String,
    child: Child,
    folder: TempDir,
}

impl Embedded {
    pub fn start(overrides: &[String]) -> anyhow::Result<Self> {
        let folder = folder_on_disk()?;
        let mut child = Command::new(env::current_exe().context("cannot find this program's own file")?)
            .args(["embedded-broker", "--"])
            .arg(folder.path())
            .args(overrides)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // Out of the terminal's reach, so that it outlasts Ctrl-C until the run has wound down.
            .process_group(0)
            .spawn()
            .context("cannot start the embedded broker")?;
        let log = BufReader::new(child.stderr.take().expect("it was piped"));
        let mut broker = Self { address: String::new(), child, folder };
        let (started, outcome) = mpsc::channel();
        thread::spawn(move || follow_log(log, &started));
        match outcome.recv_timeout(START_TIMEOUT) {
            Ok(Ok(address)) => broker.address = address,
            Ok(Err(log)) => bail!("the embedded broker did not start:{log}"),
            Err(_) => bail!("the embedded broker did not start within {START_TIMEOUT:?}"),
        }
        Ok(broker)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Embedded {
    /// A clean stop would sync data that is about to be deleted.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn folder_on_disk() -> anyhow::Result<TempDir> {
    let candidates = [Some(env::temp_dir()), Some("/var/tmp".into()), env::current_dir().ok()];
    let is_on_disk = |parent: &PathBuf| {
        rustix::fs::statfs(parent).is_ok_and(|it| !IN_MEMORY.contains(&(it.f_type as u32)))
    };
    // `log.dirs` is a comma-separated list.
    let fits_setting = |parent: &PathBuf| parent.to_str().is_some_and(|path| !path.contains(','));
    let mut parents = candidates.into_iter().flatten().filter(is_on_disk).filter(fits_setting);
    parents
        .find_map(|parent| tempfile::Builder::new().prefix(FOLDER_PREFIX).tempdir_in(parent).ok())
        .context("found no writable folder on disk for the embedded broker: name one in TMPDIR")
}

/// Reports the broker's address, or all that it said if it ends without one. Passes its complaints on.
fn follow_log(log: impl BufRead, started: &mpsc::Sender<Result<String, String>>) {
    let mut before_start = Some(String::new());
    for line in log.lines().map_while(Result::ok) {
        if !line.contains("INFO") && (before_start.is_none() || line.contains("WARN")) {
            note!("embedded broker: {line}");
        } else if let Some(address) = listening_address(&line).filter(|_| before_start.is_some()) {
            before_start = None;
            let _ = started.send(Ok(address.to_owned()));
        } else if let Some(text) = &mut before_start {
            text.extend(["\n", &line]);
        }
    }
    if let Some(text) = before_start {
        let _ = started.send(Err(text));
    }
}

fn listening_address(line: &str) -> Option<&str> {
    let address = line.split_once("listening on ")?.1.split_whitespace().next()?;
    Some(address.trim_end_matches(|last: char| !last.is_ascii_digit()))
}

/// The child's `main`.
pub fn serve(folder: PathBuf, overrides: &[String]) -> ExitCode {
    let own = ["listeners=PLAINTEXT://127.0.0.1:0".to_owned(), format!("log.dirs={}", folder.display())];
    thread::spawn(move || {
        // The pipe closes however the parent ends, even by SIGKILL, which leaves the cleaning to us.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        if folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FOLDER_PREFIX)) {
            // The broker is still running, and may add a file between the listing and the removal.
            let _ = (0..10).any(|_| fs::remove_dir_all(&folder).is_ok());
        }
        process::exit(1);
    });
    millrace_server::run(None, &[&["http.listener=".to_owned()], overrides, &own].concat())
}
