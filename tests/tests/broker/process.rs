//! Starting, refusing to start, and stopping.

use std::fs;

use millrace_tests::records::{batch, values};
use millrace_tests::requests::{self, FETCH_VERSION};
use millrace_tests::{Broker, Exit, Setup, Signal};
use rustix::process::{Gid, Pid, Resource, Rlimit, Uid, prlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::fetch::{A_WHILE, long_poll};

const NOBODY: u32 = 65_534;

/// One line names the cause and the cure.
#[track_caller]
fn assert_explains(exit: &Exit, words: &[&str]) {
    let explaining = exit.log.lines().filter(|line| words.iter().all(|word| line.contains(word)));
    assert_eq!(explaining.count(), 1, "{words:?} in {:?}", exit.log);
}

/// A user for whom limits and permissions hold, as they don't for root.
fn unprivileged() -> Setup {
    if rustix::process::geteuid().is_root() { Broker::setup().user(NOBODY) } else { Broker::setup() }
}

#[test]
fn a_port_in_use_is_refused() {
    let first = Broker::start();
    let exit = Broker::setup().set("listeners", format!("PLAINTEXT://{}", first.address())).refusal();
    assert_explains(&exit, &[&first.port().to_string(), "in use", "listeners"]);
    first.client().ping();
}

#[test]
fn a_folder_in_use_is_refused() {
    let first = Broker::start();
    let exit = Broker::setup().set("log.dirs", first.data_dir().display()).refusal();
    assert_explains(&exit, &[first.data_dir().to_str().unwrap(), "locked", "log.dirs"]);
    first.client().create_topic("still-works", 1, &[]);
}

#[test]
fn a_foreign_folder_is_refused_and_left_alone() {
    for (file, cause) in [("meta.properties", "Kafka"), ("thesis.txt", "thesis.txt")] {
        let foreign = tempfile::tempdir().unwrap();
        fs::write(foreign.path().join(file), "version=1\n").unwrap();
        let exit = Broker::setup().set("log.dirs", foreign.path().display()).refusal();
        assert_explains(&exit, &[foreign.path().to_str().unwrap(), cause, "log.dirs"]);
        assert_eq!(fs::read_dir(foreign.path()).unwrap().count(), 1);
    }
}

#[test]
fn another_nodes_folder_is_refused() {
    let mut broker = Broker::setup().set("node.id", 7).start();
    broker.set("node.id", 8);
    assert_explains(&broker.refusal(), &["node 7", "node.id"]);
}

#[test]
fn a_folder_that_cannot_be_written_is_refused() {
    let setup = unprivileged();
    let folder = setup.home().join("data");
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o555)).unwrap();
    assert_explains(&setup.refusal(), &[folder.to_str().unwrap(), "Permission denied", "log.dirs"]);
}

/// Starts a broker under a seccomp filter that fails one system call.
fn refusal_when_failing(setup: Setup, call: libc::c_long, error: libc::c_int) -> Exit {
    let (rules, failure) = ([(call, Vec::new())].into(), SeccompAction::Errno(error as u32));
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, failure, architecture).unwrap();
    // The filter stays with the thread, and passes to its children.
    let filtered = std::thread::spawn(move || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        setup.refusal()
    });
    filtered.join().unwrap()
}

#[test]
fn a_seccomp_filter_against_io_uring_is_named() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_register, libc::SYS_io_uring_enter] {
        for error in [libc::EPERM, libc::ENOSYS] {
            let exit = refusal_when_failing(Broker::setup(), call, error);
            assert_explains(&exit, &["io_uring is unavailable", "seccomp", "Allow the system calls"]);
            assert_eq!(exit.log.lines().count(), 1, "{exit:?}");
        }
    }
}

/// Only some kernels count rings as locked memory, so the filter gives the error that those do.
#[test]
fn too_little_locked_memory_is_named() {
    let exit = refusal_when_failing(Broker::setup().ulimit("-l 16"), libc::SYS_io_uring_setup, libc::ENOMEM);
    assert_explains(&exit, &["io_uring is unavailable", "16 KiB", "ulimit -l"]);
}

#[test]
fn too_few_open_files_are_refused() {
    assert_explains(&Broker::setup().ulimit("-n 64").refusal(), &["limit is 64", "ulimit -n"]);
}

#[test]
fn data_goes_to_the_working_directory_by_default() {
    let broker = Broker::setup().unset("log.dirs").unset("num.shards").start();
    broker.client().create_topic("t", 1, &[]);
    assert!(broker.home().join("millrace-data/t-0").is_dir());
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly_despite_waiting_clients() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("t", 2, &[]);
    for signal in [Signal::TERM, Signal::INT] {
        broker.client().append(&topic, 0, batch(&["kept"]));
        let (idle, mut polling) = (broker.client(), broker.client());
        polling.send(&long_poll(requests::fetch(&topic, [(1, 0)]), 1), FETCH_VERSION);
        assert!(polling.stays_silent(A_WHILE));
        let exit = broker.end_with(signal);
        assert!(exit.status.success(), "{exit:?}");
        idle.expect_closed();
        broker.restart_on_same_port();
    }
    assert_eq!(values(&broker.client().read_all(&topic, 0)), ["kept"; 2]);
}

#[test]
fn many_shards_run_unprivileged_in_8_mib_of_locked_memory() {
    let mut broker = unprivileged().ulimit("-l 8192").set("num.shards", 16).start();
    let topic = broker.client().create_topic("t", 32, &[]);
    for partition in 0..32 {
        let mut client = broker.client();
        client.append(&topic, partition, batch(&[[7; 100_000]]));
        assert_eq!(client.read_all(&topic, partition)[0].value.as_deref(), Some(&[7; 100_000][..]));
    }
    broker.stop();
}

#[test]
fn writes_go_on_when_no_more_threads_can_start() {
    let broker = unprivileged().set("num.shards", 4).start();
    let pid = Pid::from_raw(broker.pid() as i32);
    // Root in a container may not change another user's limits, so one thread becomes that user.
    let as_owner = std::thread::spawn(move || {
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_gid(Gid::from_raw(NOBODY))?;
            rustix::thread::set_thread_uid(Uid::from_raw(NOBODY))?;
        }
        prlimit(pid, Resource::Nproc, Rlimit { current: Some(1), maximum: Some(1) })
    });
    as_owner.join().unwrap().unwrap();
    let mut client = broker.client();
    let topic = client.create_topic("t", 4, &[]);
    for partition in 0..4 {
        client.append(&topic, partition, batch(&["kept"]));
        assert_eq!(values(&client.read_all(&topic, partition)), ["kept"]);
    }
}
