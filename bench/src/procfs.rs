//! CPU time and memory, as the kernel counts them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::Context;

/// The CPU time of all of a process's threads, from a moment on. io_uring's workers are among them.
pub struct CpuClock {
    pub pid: u32,
    coarse_s: f64,
    threads_ns: HashMap<OsString, u64>,
}

impl CpuClock {
    pub fn start(pid: u32) -> anyhow::Result<Self> {
        let thread = |entry: fs::DirEntry| {
            let stat = fs::read_to_string(entry.path().join("schedstat")).ok()?;
            Some((entry.file_name(), stat.split(' ').next()?.parse().ok()?))
        };
        let threads = fs::read_dir(format!("/proc/{pid}/task")).context("a broker's process is gone")?;
        let threads_ns = threads.flatten().filter_map(thread).collect();
        Ok(Self { pid, coarse_s: stat_cpu_s(pid, &[11, 12])?, threads_ns })
    }

    pub fn elapsed_s(&self) -> anyhow::Result<f64> {
        Ok(Self::start(self.pid)?.since(self))
    }

    /// The part of it that a JVM's compilers took.
    pub fn compiling_s(&self) -> anyhow::Result<f64> {
        let is_compiler = |id: &OsString| {
            let name = read(&format!("{}/task/{}/comm", self.pid, id.display()));
            name.is_ok_and(|name| name.contains(" CompilerThre"))
        };
        let mut now = Self::start(self.pid)?;
        now.threads_ns.retain(|id, _| is_compiler(id));
        Ok(now.fine_s_since(self))
    }

    fn fine_s_since(&self, before: &Self) -> f64 {
        let spent_ns = |(id, ns): (_, &u64)| ns.saturating_sub(before.threads_ns.get(id).map_or(0, |ns| *ns));
        self.threads_ns.iter().map(spent_ns).sum::<u64>() as f64 / 1e9
    }

    /// The threads' own clocks count nanoseconds, but miss those that ended. The process's two counters miss
    /// none, but each is off by up to a tick.
    fn since(&self, before: &Self) -> f64 {
        let (fine_s, coarse_s) = (self.fine_s_since(before), self.coarse_s - before.coarse_s);
        if fine_s == 0.0 || coarse_s - fine_s > 2.0 * tick_s() { coarse_s } else { fine_s }
    }
}

/// This process, and those of its children that it has waited for.
pub fn own_cpu_s() -> anyhow::Result<f64> {
    stat_cpu_s("self", &[11, 12, 13, 14])
}

/// Busy time of all CPUs, from an arbitrary origin. It is what idleness and the hypervisor leave: a tickless
/// kernel times those exactly, while it only samples busy time, and so misses short bursts.
pub fn machine_cpu_s() -> anyhow::Result<f64> {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    Ok(online_cpus()? as f64 * ORIGIN.elapsed().as_secs_f64() - seconds(&read("stat")?, &[4, 5, 8])?)
}

pub fn online_cpus() -> anyhow::Result<usize> {
    Ok(read("stat")?.lines().skip(1).filter(|line| line.starts_with("cpu")).count())
}

/// The time that the folder's disk had requests to serve. `None` if it lies on no single block device.
pub fn disk_busy_s(folder: &Path) -> Option<f64> {
    let stat = fs::read_to_string(format!("/sys/dev/block/{}/stat", device_of(folder)?)).ok()?;
    Some(stat.split_whitespace().nth(9)?.parse::<f64>().ok()? / 1e3)
}

pub fn file_system_of(folder: &Path) -> Option<String> {
    let (device, mounts) = (device_of(folder)?, read("self/mountinfo").ok()?);
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&device))?;
    Some(mount.split_once(" - ")?.1.split(' ').next()?.to_owned())
}

fn device_of(folder: &Path) -> Option<String> {
    let device = rustix::fs::stat(folder).ok()?.st_dev;
    Some(format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device)))
}

/// Sets `VmHWM` back to `VmRSS`.
pub fn reset_peak_memory(pid: u32) -> anyhow::Result<()> {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").context("cannot reset a broker's peak memory")
}

/// `field` is `VmRSS` for now, or `VmHWM` for the peak.
pub fn memory_mib(pid: u32, field: &str) -> anyhow::Result<f64> {
    let text = value(&format!("{pid}/status"), field)?;
    Ok(text.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// From a file of `name: value` lines.
pub fn value(file: &str, name: &str) -> anyhow::Result<String> {
    let text = read(file)?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(found.with_context(|| format!("/proc/{file} has no {name}"))?.1.trim().to_owned())
}

pub fn read(file: &str) -> anyhow::Result<String> {
    fs::read_to_string(format!("/proc/{file}")).with_context(|| format!("cannot read /proc/{file}"))
}

fn stat_cpu_s(pid: impl Display, columns: &[usize]) -> anyhow::Result<f64> {
    let stat = read(&format!("{pid}/stat"))?;
    // The program's name may hold spaces, so columns are counted from its closing bracket.
    seconds(stat.rsplit(')').next().unwrap_or_default(), columns)
}

fn seconds(line: &str, columns: &[usize]) -> anyhow::Result<f64> {
    let ticks = columns.iter().map(|&column| line.split_whitespace().nth(column)?.parse::<u64>().ok());
    let ticks: u64 = ticks.sum::<Option<_>>().context("/proc shows CPU time in an unknown format")?;
    Ok(ticks as f64 * tick_s())
}

/// The resolution of the coarse CPU times.
fn tick_s() -> f64 {
    1.0 / rustix::param::clock_ticks_per_second() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_fine_unless_a_busy_thread_ended() {
        let clock = |coarse_s, threads: &[(&str, u64)]| {
            let threads_ns = threads.iter().map(|&(id, ms)| (id.into(), ms * 1_000_000)).collect();
            CpuClock { pid: 0, coarse_s, threads_ns }
        };
        let before = clock(1.0, &[("1", 600), ("2", 400)]);
        assert_eq!(clock(1.0, &[("1", 601), ("2", 400), ("3", 2)]).since(&before), 0.003);
        assert_eq!(clock(1.5, &[("1", 601)]).since(&before), 0.5);
    }
}
