//! CPU time and memory, as the kernel counts them.

use std::fmt::Display;
use std::fs;

use anyhow::Context;

/// All of a process's threads, living or ended. io_uring's workers are among them.
pub fn process_cpu_s(pid: u32) -> anyhow::Result<f64> {
    stat_cpu_s(pid, &[11, 12])
}

/// This process, and those of its children that it has waited for.
pub fn own_cpu_s() -> anyhow::Result<f64> {
    stat_cpu_s("self", &[11, 12, 13, 14])
}

/// User, nice, system and interrupt time of all CPUs.
pub fn machine_cpu_s() -> anyhow::Result<f64> {
    seconds(&read("stat")?, &[1, 2, 3, 6, 7])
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

/// The resolution of CPU times.
pub fn tick_s() -> f64 {
    1.0 / rustix::param::clock_ticks_per_second() as f64
}
