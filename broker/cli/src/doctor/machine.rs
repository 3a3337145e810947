//! The kernel, the limits of this process, and the CPUs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use millrace_server::config::BrokerConfig;
use millrace_server::preflight;
use rustix::process::{Resource, getrlimit};

use super::finding::{Finding, Level};
use crate::output::join;

const OLDEST_KERNEL: (u32, u32) = (5, 15);
const AMPLE_CONNECTIONS: usize = 5000;
/// A journal's buffer is 256 KiB, and the broker locks at most a quarter of the limit.
const LOCKED_BYTES_PER_JOURNAL: u64 = 1 << 20;
const THREADS_PER_SHARD: u64 = 3;
/// 64 for the disk, and room for those of the volumes, the quorum and HTTP.
const OTHER_THREADS: u64 = 96;

pub fn examine(config: &BrokerConfig) -> Vec<Finding> {
    let mut findings = vec![kernel(&rustix::system::uname().release().to_string_lossy())];
    let cpus = preflight::shard_cpus(config).unwrap_or_else(|message| {
        let cure = "List only those in shard.cpus, or widen the affinity: CPUAffinity, taskset or the cpuset";
        findings.push(Finding::failure("cpus", message, cure));
        Vec::new()
    });
    if !cpus.is_empty() {
        findings.push(sharing(&cpus));
        findings.push(governor(Path::new("/sys/devices/system/cpu"), &cpus));
        findings.push(match preflight::try_shards(&cpus) {
            Ok(()) => Finding::ok("io_uring", "every shard got its ring"),
            Err(message) => Finding::quoting(Level::Failure, "io_uring", &message, "Allow io_uring"),
        });
        let journals = cpus.len() * config.log_dirs.len();
        findings.push(locked_memory(getrlimit(Resource::Memlock).current, journals));
    }
    findings.push(open_files(config, cpus.len()));
    findings.push(threads(getrlimit(Resource::Nproc).current, cpus.len()));
    findings.push(file_size(getrlimit(Resource::Fsize).current));
    findings
}

fn kernel(release: &str) -> Finding {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    let (major, minor) = OLDEST_KERNEL;
    let cure = format!("Run Linux {major}.{minor} or later");
    match numbers.next().flatten().zip(numbers.next().flatten()) {
        Some(version) if version >= OLDEST_KERNEL => Finding::ok("kernel", format!("Linux {release}")),
        Some(_) => Finding::failure("kernel", format!("Linux {release} is too old"), cure),
        None => Finding::warning("kernel", format!("{release:?} has no version number"), cure),
    }
}

fn sharing(cpus: &[usize]) -> Finding {
    let distinct = BTreeSet::from_iter(cpus);
    let text = format!("shards: {}, on CPUs {}", cpus.len(), join(&distinct, ","));
    if distinct.len() == cpus.len() {
        return Finding::ok("cpus", text);
    }
    Finding::warning("cpus", format!("{text}, so they take turns"), "Unset num.shards, for one on each CPU")
}

fn governor(folder: &Path, cpus: &[usize]) -> Finding {
    let read = |cpu| fs::read_to_string(folder.join(format!("cpu{cpu}/cpufreq/scaling_governor"))).ok();
    let governors: BTreeSet<_> = cpus.iter().filter_map(read).map(|name| name.trim().to_owned()).collect();
    let slow: Vec<_> = governors.iter().filter(|name| *name != "performance").collect();
    if governors.is_empty() {
        Finding::ok("governor", "none: this kernel does not set the CPUs' speed")
    } else if slow.is_empty() {
        Finding::ok("governor", "performance")
    } else {
        let text = format!("{} slows a quiet shard's CPU, which adds latency", join(slow, ", "));
        Finding::warning("governor", text, "Run `sudo cpupower frequency-set -g performance` at each boot")
    }
}

fn locked_memory(limit_bytes: Option<u64>, journals: usize) -> Finding {
    let wanted_kib = (LOCKED_BYTES_PER_JOURNAL * journals as u64) >> 10;
    match limit_bytes.map(|bytes| bytes >> 10) {
        None => Finding::ok("locked memory", "no limit"),
        Some(kib) if kib >= wanted_kib => Finding::ok("locked memory", format!("{kib} KiB")),
        Some(kib) => Finding::warning(
            "locked memory",
            format!("{kib} KiB is too little to register the buffers for flush.messages=1"),
            format!("Raise it to {wanted_kib} KiB with `ulimit -l` or systemd's LimitMEMLOCK"),
        ),
    }
}

fn open_files(config: &BrokerConfig, shards: usize) -> Finding {
    const CURE: &str =
        "Raise the hard limit with `ulimit -n` or systemd's LimitNOFILE, and lift any `ulimit -v`";
    match preflight::connection_room(config, shards) {
        Err(message) => Finding::quoting(Level::Failure, "open files", &message, CURE),
        Ok(room) if room < config.wanted_connections().unwrap_or(AMPLE_CONNECTIONS) => {
            Finding::warning("open files", format!("room for only {room} connections"), CURE)
        }
        Ok(room) => Finding::ok("open files", format!("room for {room} connections")),
    }
}

fn threads(limit: Option<u64>, shards: usize) -> Finding {
    let wanted = THREADS_PER_SHARD * shards as u64 + OTHER_THREADS;
    match limit {
        None => Finding::ok("threads", "no limit"),
        Some(limit) if limit >= wanted => Finding::ok("threads", format!("{limit} for this user")),
        Some(limit) => Finding::warning(
            "threads",
            format!("{limit} for this user can stop the start, or slow writes"),
            format!("Raise it to {wanted} with `ulimit -u` or systemd's LimitNPROC"),
        ),
    }
}

fn file_size(limit_bytes: Option<u64>) -> Finding {
    let Some(bytes) = limit_bytes else { return Finding::ok("file size", "no limit") };
    let text = format!("writes fail once a segment has {bytes} bytes");
    Finding::warning(
        "file size",
        text,
        "Lift the limit: `ulimit -f unlimited`, or systemd's LimitFSIZE=infinity",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_compared_by_number() {
        for (release, level) in [
            ("5.15.0-91-generic", Level::Ok),
            ("6.1", Level::Ok),
            ("10.0-rc1", Level::Ok),
            ("5.4.0-150-generic", Level::Failure),
            ("4.18.0-553.el8_10.x86_64", Level::Failure),
            ("custom", Level::Warning),
        ] {
            assert_eq!(kernel(release).level, level, "{release}");
        }
    }

    #[test]
    fn the_need_for_threads_grows_with_the_shards() {
        assert_eq!(threads(Some(200), 2).level, Level::Ok);
        assert!(threads(Some(200), 64).cure.unwrap().contains("288 with `ulimit -u`"));
    }

    #[test]
    fn only_the_governors_of_the_shards_cpus_count() {
        let folder = tempfile::tempdir().unwrap();
        for (cpu, name) in ["performance\n", "powersave\n"].into_iter().enumerate() {
            let cpufreq = folder.path().join(format!("cpu{cpu}/cpufreq"));
            fs::create_dir_all(&cpufreq).unwrap();
            fs::write(cpufreq.join("scaling_governor"), name).unwrap();
        }
        assert_eq!(governor(folder.path(), &[0]).text, "performance");
        assert_eq!(governor(folder.path(), &[2]).level, Level::Ok);
        let slow = governor(folder.path(), &[0, 1]);
        assert!(slow.level == Level::Warning && slow.text.starts_with("powersave slows"), "{slow:?}");
    }
}
