//! Which cores this process may use.

use std::io;

use rustix::thread::{CpuSet, sched_setaffinity};

/// The cores in the calling thread's affinity mask.
pub fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect()
}

/// One shard per usable core: the standard library counts both the mask and the cgroup's quota.
pub fn default_shard_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) fn confine_thread(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    for &cpu in cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU) {
        set.set(cpu);
    }
    Ok(sched_setaffinity(None, &set)?)
}
