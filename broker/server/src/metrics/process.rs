//! The process's own figures, from the kernel.

use std::fs;

use millrace_http::metrics::Process;
use rustix::process::{Resource, getrlimit};

pub fn read(started_at_ms: i64) -> Process {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let number = |key| {
        let rest = status.lines().find_map(|line| line.strip_prefix(key))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    Process {
        started_at_ms,
        cpu_seconds: millrace_runtime::process_cpu_time().as_secs_f64(),
        resident_bytes: number("VmRSS:").map(|kib| kib << 10),
        threads: number("Threads:"),
        open_descriptors: open_descriptors(),
        max_descriptors: getrlimit(Resource::Nofile).current,
    }
}

fn open_descriptors() -> Option<u64> {
    const FOLDER: &str = "/proc/self/fd";
    // From Linux 6.2 on, the folder's size is their number. A listing holds one descriptor itself.
    let counted = Some(fs::metadata(FOLDER).ok()?.len()).filter(|&count| count > 0);
    counted.or_else(|| Some((fs::read_dir(FOLDER).ok()?.count() as u64).saturating_sub(1)))
}
