//! Why a shard could not start, and what to do about it.

use std::io;

use rustix::process::{Resource, getrlimit};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("io_uring is unavailable: {0}")]
    Ring(String),
    #[error(
        "cannot pin a shard to CPU {cpu}: {source}. List only CPUs that this process may use in shard.cpus"
    )]
    Pin { cpu: usize, source: io::Error },
    #[error(
        "cannot start a shard's thread: {0}. Lower num.shards, or raise the limits on processes and memory"
    )]
    Thread(io::Error),
}

impl StartError {
    pub(crate) fn from_ring_setup(error: &io::Error) -> Self {
        let sysctl = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let filtered = status.lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
        Self::Ring(explain(error, sysctl.trim(), filtered, getrlimit(Resource::Memlock).current))
    }
}

fn explain(error: &io::Error, sysctl: &str, filtered: bool, memlock_bytes: Option<u64>) -> String {
    match (error.raw_os_error(), memlock_bytes) {
        (Some(libc::EPERM), _) if matches!(sysctl, "1" | "2") => format!(
            "the sysctl kernel.io_uring_disabled is {sysctl}. Run `sudo sysctl kernel.io_uring_disabled=0`"
        ),
        (Some(libc::EPERM | libc::ENOSYS | libc::EACCES), _) if filtered => {
            "a seccomp filter blocks it, as most container runtimes do by default. Allow the system calls \
             io_uring_setup, io_uring_enter and io_uring_register"
                .to_owned()
        }
        (Some(libc::EPERM | libc::EACCES), _) => {
            format!("{error}. Allow io_uring in this process's SELinux or AppArmor policy")
        }
        (Some(libc::ENOMEM), Some(bytes)) => format!(
            "this user's locked-memory limit of {} KiB is used up. Raise it with `ulimit -l` or systemd's \
             LimitMEMLOCK, or lower num.shards",
            bytes / 1024
        ),
        (Some(libc::EMFILE | libc::ENFILE), _) => format!("{error}. Raise the limit with `ulimit -n`"),
        _ => format!("{error}. Millrace needs Linux 5.15 or later, built with CONFIG_IO_URING"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_names_its_cure() {
        let say = |code, sysctl, filtered| {
            explain(&io::Error::from_raw_os_error(code), sysctl, filtered, Some(64 << 10))
        };
        assert!(say(libc::EPERM, "2", true).contains("sysctl kernel.io_uring_disabled=0"));
        assert!(say(libc::EPERM, "0", true).contains("seccomp"));
        assert!(say(libc::ENOSYS, "", true).contains("seccomp"));
        assert!(say(libc::ENOSYS, "", false).contains("Linux 5.15"));
        assert!(say(libc::ENOMEM, "0", false).contains("64 KiB is used up. Raise it with `ulimit -l`"));
    }
}
