//! What brokers use while a load runs: CPU time, memory and the disk.

use std::time::Instant;

use crate::procfs::{self, CpuClock};
use crate::rig::Rig;

/// The disk limits a run if it is this busy while the CPUs have this much time to spare.
const BUSY_DISK_SHARE: f64 = 0.8;
const SPARE_CPU_SHARE: f64 = 0.1;

pub struct Meter<'a> {
    rig: &'a Rig,
    waits_for_disk: bool,
    brokers: Vec<CpuClock>,
    bystanders: Vec<CpuClock>,
    own_cpu_s: f64,
    machine_cpu_s: f64,
    disk_busy_s: Option<f64>,
    started: Instant,
}

pub struct Usage {
    /// Of all brokers together.
    pub broker_cpu_s: f64,
    /// The part of it that a JVM's compilers took.
    pub compiling_s: f64,
    /// All but the work of the load, this program and the clusters that wait for their turn.
    pub machine_cpu_s: f64,
    /// Of the broker that needs most.
    pub peak_mib: f64,
    pub was_disk_saturated: bool,
}

impl<'a> Meter<'a> {
    /// `written_bytes` is about what the load will store. With `waits_for_disk`, the machine's time has the
    /// writeback of this load, and of no other.
    pub fn start(
        rig: &'a Rig,
        pids: &[u32],
        bystanders: &[u32],
        written_bytes: u64,
        waits_for_disk: bool,
    ) -> anyhow::Result<Self> {
        if !pids.is_empty() {
            if waits_for_disk {
                rig.write_back()?;
            }
            rig.touch_memory(written_bytes)?;
        }
        pids.iter().copied().try_for_each(procfs::reset_peak_memory)?;
        let clocks = |pids: &[u32]| pids.iter().copied().map(CpuClock::start).collect::<Result<_, _>>();
        Ok(Self {
            rig,
            waits_for_disk,
            brokers: clocks(pids)?,
            bystanders: clocks(bystanders)?,
            own_cpu_s: procfs::own_cpu_s()?,
            machine_cpu_s: procfs::machine_cpu_s()?,
            disk_busy_s: procfs::disk_busy_s(rig.data.path()),
            started: Instant::now(),
        })
    }

    /// `None` if the brokers are not this program's children.
    pub fn stop(self) -> anyhow::Result<Option<Usage>> {
        if self.brokers.is_empty() {
            return Ok(None);
        }
        let spent_s =
            |clocks: &[CpuClock]| clocks.iter().map(CpuClock::elapsed_s).sum::<anyhow::Result<f64>>();
        let cpus = procfs::online_cpus()? as f64;
        let busy_s = || anyhow::Ok(procfs::machine_cpu_s()? - self.machine_cpu_s);
        let broker_cpu_s = spent_s(&self.brokers)?;
        let compiling_s = self.brokers.iter().map(CpuClock::compiling_s).sum::<anyhow::Result<_>>()?;
        let elapsed_s = self.started.elapsed().as_secs_f64();
        let disk_s =
            procfs::disk_busy_s(self.rig.data.path()).zip(self.disk_busy_s).map(|(now, then)| now - then);
        let was_disk_saturated =
            is_disk_saturated(disk_s.unwrap_or(0.0) / elapsed_s, busy_s()? / cpus / elapsed_s);
        if self.waits_for_disk {
            self.rig.write_back()?;
        }
        let machine_s = busy_s()? - (procfs::own_cpu_s()? - self.own_cpu_s) - spent_s(&self.bystanders)?;
        let mut peaks = self.brokers.iter().map(|broker| procfs::memory_mib(broker.pid, "VmHWM"));
        Ok(Some(Usage {
            broker_cpu_s,
            compiling_s,
            // The machine's counters are coarse, and a short run could otherwise cost less than its brokers.
            machine_cpu_s: machine_s.max(broker_cpu_s),
            peak_mib: peaks.try_fold(0.0, |most: f64, peak| peak.map(|peak| most.max(peak)))?,
            was_disk_saturated,
        }))
    }
}

fn is_disk_saturated(disk_busy_share: f64, cpu_busy_share: f64) -> bool {
    disk_busy_share > BUSY_DISK_SHARE && 1.0 - cpu_busy_share > SPARE_CPU_SHARE
}
