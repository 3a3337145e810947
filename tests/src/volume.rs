//! A small file system of a test's own. It is mounted in a namespace that ends with the test, and reached
//! through `/proc`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::TempDir;

pub struct Volume {
    /// A shell in the namespace, which ends with its input.
    shell: Child,
    answers: BufReader<ChildStdout>,
    home: TempDir,
}

impl Volume {
    #[track_caller]
    pub fn tmpfs(mib: u64) -> Self {
        let mount = format!("mount -t tmpfs -o size={mib}m none mount");
        let made = Self::mount(&["--map-root-user"], &mount).or_else(|_| Self::mount(&[], &mount));
        made.expect("this test needs unshare(1), and unprivileged user namespaces or root")
    }

    /// Where that takes privileges or tools which the test lacks, it says so past the capturing of output.
    pub fn ext4(mib: u64) -> Option<Self> {
        let mount = format!(
            "truncate -s {mib}M image && mkfs.ext4 -q -b 4096 -m 0 image && mount -o loop,errors=remount-ro image mount"
        );
        let complain = |cause: &io::Error| {
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            let _ =
                writeln!(io::stderr(), "NOT RUN: {test} needs root, mkfs.ext4 and a loop device: {cause}");
        };
        Self::mount(&[], &mount).inspect_err(complain).ok()
    }

    fn mount(privileges: &[&str], command: &str) -> io::Result<Self> {
        let home = tempfile::Builder::new().prefix("millrace-volume-").tempdir()?;
        // The broker resolves its folder's links, which leads to this one outside the namespace.
        fs::create_dir_all(home.path().join("mount/data"))?;
        let mut unshare = Command::new("unshare");
        unshare.args(privileges).args(["--mount", "sh"]).current_dir(home.path());
        let mut shell = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(shell.stdout.take().expect("it is piped"));
        let mut volume = Self { shell, answers, home };
        volume.try_run(&format!("PATH=$PATH:/usr/sbin:/sbin && {command} && mkdir mount/data"))?;
        Ok(volume)
    }

    fn try_run(&mut self, command: &str) -> io::Result<()> {
        writeln!(self.shell.stdin.as_ref().expect("it is piped"), "{{ {command}; }} >&2; echo $?")?;
        let mut status = String::new();
        self.answers.read_line(&mut status)?;
        if status == "0\n" { Ok(()) } else { Err(io::Error::other(format!("`{command}` failed"))) }
    }

    fn root(&self) -> PathBuf {
        format!("/proc/{}/root{}/mount", self.shell.id(), self.home.path().display()).into()
    }

    /// For `log.dirs`.
    pub fn data_dir(&self) -> PathBuf {
        self.root().join("data")
    }

    pub fn free_bytes(&self) -> u64 {
        let status = rustix::fs::statvfs(self.root()).expect("the volume is mounted");
        status.f_bavail * status.f_frsize
    }

    /// Takes all space but `left_bytes`, as another program would.
    #[track_caller]
    pub fn fill(&self, left_bytes: u64) {
        let mut filler = File::options().append(true).create(true).open(self.root().join("filler")).unwrap();
        for step_bytes in [1 << 20, 4096] {
            let step = vec![1; step_bytes];
            while self.free_bytes() >= left_bytes + step_bytes as u64 {
                match filler.write_all(&step) {
                    Err(error) if error.kind() == ErrorKind::StorageFull => break,
                    written => written.unwrap(),
                }
            }
            // ext4 gives back what it had set aside for writes that were only in memory.
            filler.sync_all().unwrap();
        }
    }

    #[track_caller]
    pub fn unfill(&self) {
        fs::remove_file(self.root().join("filler")).unwrap();
    }

    /// Makes ext4 give up, as it does when its disk fails.
    #[track_caller]
    pub fn fail(&mut self) {
        self.try_run("mount -o remount,abort mount").unwrap();
    }

    /// Makes ext4's disk fail every read of a file's data. Pages that are cached stay readable.
    #[track_caller]
    pub fn fail_reads(&mut self) {
        self.try_run("truncate -s 4K image && losetup --set-capacity $(findmnt -no SOURCE mount)").unwrap();
    }

    /// Mounts ext4 afresh after [`Self::fail`]. What was not synced is gone.
    #[track_caller]
    pub fn repair(&mut self) {
        self.try_run("umount mount && { e2fsck -fy image; mount -o loop image mount; }").unwrap();
    }

    /// Makes every write to ext4 hang, until `thaw` or the end of the test's process.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.try_run("trap 'fsfreeze --unfreeze mount' EXIT INT TERM PIPE && fsfreeze --freeze mount")
            .unwrap();
    }

    #[track_caller]
    pub fn thaw(&mut self) {
        self.try_run("fsfreeze --unfreeze mount && trap - EXIT INT TERM PIPE").unwrap();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = self.shell.wait();
    }
}
