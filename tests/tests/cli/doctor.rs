//! `millrace doctor`, on settings and limits that are made to pass and to fail.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use millrace_tests::{Broker, millrace_path};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::Value;
use tempfile::TempDir;

use crate::terminal::{Ended, Running};

const NOBODY: u32 = 65_534;

/// A folder with a `server.properties` that only its owner reads.
struct Patient {
    home: TempDir,
}

impl Patient {
    fn new(settings: &str) -> Self {
        let patient = Self { home: tempfile::tempdir().unwrap() };
        fs::write(patient.path().join("server.properties"), format!("log.dirs=data\n{settings}")).unwrap();
        patient.permit("server.properties", 0o600);
        patient.permit(".", 0o755);
        patient
    }

    fn path(&self) -> &Path {
        self.home.path()
    }

    fn permit(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path().join(name), Permissions::from_mode(mode)).unwrap();
    }

    /// `before` is a shell command, such as `ulimit -n 99`.
    fn command(&self, program: &Path, before: &str, flags: &str) -> Command {
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("{before} && exec \"$0\" doctor server.properties {flags}"));
        command.arg(program).current_dir(self.path());
        command
    }

    fn examine_after(&self, before: &str) -> Report {
        Report::of(Running::start(self.command(&millrace_path(), before, "--json")).wait())
    }

    fn examine(&self) -> Report {
        self.examine_after("true")
    }
}

#[derive(Debug)]
struct Report(Vec<Value>);

impl Report {
    /// Every report has a cure for each finding, and the status of its worst.
    #[track_caller]
    fn of(ended: Ended) -> Self {
        let findings: Vec<Value> = serde_json::from_slice(&ended.stdout).expect(&ended.stderr);
        let has = |level: &str| findings.iter().any(|finding| finding["level"] == level);
        let status = [("failure", 1), ("warning", 3)].into_iter().find(|(level, _)| has(level));
        assert_eq!(ended.status.code(), Some(status.map_or(0, |(_, status)| status)), "{findings:#?}");
        for finding in &findings {
            assert_eq!(
                finding["cure"].as_str().is_none_or(str::is_empty),
                finding["level"] == "ok",
                "{finding}"
            );
        }
        Self(findings)
    }

    fn about(&self, check: &str) -> Vec<&Value> {
        self.0.iter().filter(|finding| finding["check"] == check).collect()
    }

    #[track_caller]
    fn passes(&self, check: &str) {
        let findings = self.about(check);
        assert!(
            !findings.is_empty() && findings.iter().all(|it| it["level"] == "ok"),
            "{check}: {findings:#?}"
        );
    }

    #[track_caller]
    fn has(&self, level: &str, check: &str, text: &str, cure: &str) {
        let says = |field: &Value, part| field.as_str().is_some_and(|field| field.contains(part));
        let findings = self.about(check);
        let fits =
            |it: &&Value| it["level"] == level && says(&it["finding"], text) && says(&it["cure"], cure);
        assert!(findings.iter().any(fits), "{level} {text:?} {cure:?} in {findings:#?}");
    }
}

#[test]
fn a_sound_node_passes_and_nothing_is_changed() {
    let patient = Patient::new("num.shards=1\nmax.connections=100");
    let report = patient.examine();
    for check in
        ["kernel", "cpus", "io_uring", "locked memory", "open files", "file size", "folder", "settings"]
    {
        report.passes(check);
    }
    for check in ["governor", "file system", "free space"] {
        assert_eq!(report.about(check).len(), 1, "{check}");
    }
    assert_eq!(fs::read_dir(patient.path()).unwrap().count(), 1);
}

#[test]
fn a_running_brokers_folder_is_examined_beside_it() {
    let broker = Broker::start();
    Patient::new(&format!("log.dirs={}", broker.data_dir().display())).examine().passes("folder");
    broker.client().ping();
}

#[test]
fn low_limits_are_found() {
    let patient = Patient::new("num.shards=1");
    patient.examine_after("ulimit -n 100").has("failure", "open files", "limit is 100", "LimitNOFILE");
    let report = patient.examine_after("ulimit -n 1000 && ulimit -l 512 && ulimit -f 2048");
    report.has("warning", "open files", "room for only", "LimitNOFILE");
    report.has("warning", "locked memory", "512 KiB", "1024 KiB with `ulimit -l`");
    report.has("warning", "file size", "1048576 bytes", "ulimit -f unlimited");
}

#[test]
fn cpus_that_are_missing_or_shared_are_found() {
    Patient::new("shard.cpus=1023").examine().has("failure", "cpus", "CPU 1023", "shard.cpus");
    let cpu = (0..1024).find(|&cpu| rustix::thread::sched_getaffinity(None).unwrap().is_set(cpu)).unwrap();
    let report = Patient::new(&format!("shard.cpus={cpu}\nnum.shards=2")).examine();
    report.has("warning", "cpus", "take turns", "num.shards");
}

#[test]
fn a_filter_against_io_uring_is_found() {
    let (rules, refusal) = ([(libc::SYS_io_uring_setup, vec![])], SeccompAction::Errno(libc::EPERM as u32));
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, refusal, architecture).unwrap();
    let filtered = std::thread::spawn(move || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        Patient::new("").examine()
    });
    filtered.join().unwrap().has("failure", "io_uring", "seccomp", "io_uring_setup");
}

#[test]
fn folders_that_cannot_hold_data_are_found() {
    let report = Patient::new("log.dirs=server.properties/data,/dev/shm/absent").examine();
    report.has("failure", "folder", "is not a folder", "log.dirs");
    report.has("warning", "file system", "tmpfs", "XFS");

    let patient = Patient::new("log.dirs=closed/it's,open,other");
    fs::create_dir_all(patient.path().join("other/notes")).unwrap();
    patient.permit("other", 0o555);
    ["closed", "open/t-0"].iter().for_each(|name| fs::create_dir_all(patient.path().join(name)).unwrap());
    // It marks the folder as Millrace's.
    fs::write(patient.path().join("open/millrace.id"), "").unwrap();
    patient.permit("open/millrace.id", 0o666);
    for (name, mode) in
        [("closed", 0o555), ("open", 0o777), ("open/t-0", 0o555), ("server.properties", 0o644)]
    {
        patient.permit(name, mode);
    }
    // Root may write anywhere, and another user may be unable to reach the build folder.
    let copy = patient.path().join("millrace");
    if fs::hard_link(millrace_path(), &copy).is_err() {
        assert!(Command::new("cp").arg(millrace_path()).arg(&copy).status().unwrap().success());
    }
    let mut command = patient.command(&copy, "true", "--json");
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let report = Report::of(Running::start(command).wait());
    report.has("failure", "folder", "closed\": Permission denied", r"closed/it\'s'");
    let user = Some(rustix::process::geteuid().as_raw()).filter(|&id| id != 0).unwrap_or(NOBODY);
    report.has("failure", "folder", "open/t-0", &format!("chown -R {user} "));
    report.has("failure", "folder", "other\": Permission denied", "new or empty folder");
}

#[test]
fn each_bad_setting_is_found_and_the_machine_is_still_checked() {
    let report = Patient::new("num.partitions=many\r\nlog.retention.hours=1h\r\n").examine();
    report.has("failure", "settings", "server.properties:2: num.partitions", "whole number");
    report.has("failure", "settings", "server.properties:3: log.retention.hours", "whole number");
    report.passes("io_uring");
    Patient::new("num.partition=3").examine().has("warning", "settings", "unknown", "num.partitions");
    Patient::new("").examine_after("rm server.properties").has(
        "failure",
        "settings",
        "cannot read",
        "Name a file",
    );
}

#[test]
fn the_plain_report_has_a_line_for_each_finding_and_cure() {
    let patient = Patient::new("clientPort=2181\nclientPortAddress=127.0.0.1");
    let run = |flags| Running::start(patient.command(&millrace_path(), "true", flags)).wait().text();
    let text = run("--override num.partition=1");
    let expected = "warning settings      --override: num.partition: unknown setting, ignored\n                      \
                    cure: did you mean num.partitions?\n";
    assert!(text.contains(expected) && text.contains("\n\nfailures: 0, warnings: "), "{text}");
    let text = run("--controller");
    assert!(text.contains("ok      settings") && !text.contains("io_uring"), "{text}");
}

#[test]
fn folders_that_a_start_would_refuse_are_found() {
    for (file, text) in [("meta.properties", "Apache Kafka data folder"), ("notes.txt", "is not empty")] {
        let patient = Patient::new("");
        let report = patient.examine_after(&format!("mkdir data && touch data/{file}"));
        report.has("failure", "folder", text, "new or empty folder");
    }
    let examine = |folders| Patient::new(&format!("log.dirs={folders}")).examine();
    examine("a,a/b").has("failure", "folder", "lies inside", "side by side");
    let linked = Patient::new("log.dirs=a,b").examine_after("mkdir a && ln -s a b");
    linked.has("failure", "folder", "twice", "Remove one");
    let broker = Broker::start();
    let report = Patient::new(&format!("node.id=77\nlog.dirs={}", broker.data_dir().display())).examine();
    report.has("failure", "folder", "this is node 77", "Set node.id=");
}

#[test]
fn addresses_that_are_taken_foreign_or_open_to_all_are_found() {
    let examine = |address: &str, more: &str| {
        Patient::new(&format!("http.listener=\nlisteners=PLAINTEXT://{address}\n{more}")).examine()
    };
    let broker = Broker::start();
    let taken = broker.address().to_string();
    examine(&taken, "").has("warning", "listener", "already in use", "choose another port");
    examine(&taken, &format!("log.dirs={}", broker.data_dir().display())).passes("listener");
    examine("127.0.0.1:0", "").passes("listener");
    examine("0.0.0.0:0", "").has("warning", "listener", "without encryption or a login", "SASL_SSL");
    examine("[::2]:9092", "").has("failure", "listener", "::2", "address of this machine");
}

#[test]
fn a_store_that_does_not_open_and_a_password_that_all_can_read_are_found() {
    let patient = Patient::new(
        "listeners=SSL://127.0.0.1:0\nssl.keystore.location=absent.p12\nssl.keystore.password=hush",
    );
    let report = patient.examine();
    report.has("failure", "tls", "absent.p12", "security-tls.md");
    report.passes("secrets");
    patient.permit("server.properties", 0o644);
    let report = patient.examine();
    report.has("warning", "secrets", "ssl.keystore.password", "chmod o-r");
    assert!(!format!("{report:?}").contains("hush"));
}
