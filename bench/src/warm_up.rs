//! Running Kafka until its JVM has compiled the code that the load needs, or the time for that is up.

use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::procfs::CpuClock;
use crate::rig::Rig;
use crate::workload::{Load, Workload, scaled};

/// Loads that take Kafka through its paths for many bytes, many batches and many requests. Each ends after
/// its records, or after `STEP` for each broker.
const LOADS: [(u64, &str); 3] = [
    (600_000, "--record-size 1000 --producers 2"),
    (600_000, "--record-size 100 --producers 2 --command-property batch.size=0"),
    (600_000, "--record-size 100 --producers 4 --command-property batch.size=0 max.request.size=400"),
];
const STEP: Duration = Duration::from_secs(4);
const LONGEST_QUIETING: Duration = Duration::from_secs(4);
/// Compilers that take no more than this share of the brokers' CPU time have settled.
const SETTLED_PERCENT: f64 = 3.0;

/// No further round or run begins after these.
pub const FOR_A_BROKER: Duration = Duration::from_secs(20);
pub const FOR_A_TARGET: Duration = Duration::from_secs(15);
pub const FOR_ANY_WORKLOAD: Duration = Duration::from_secs(2);

/// Repeats `run`, which gives the compilers' share of its CPU time if that is known.
pub fn until_settled(
    longest: Duration,
    mut run: impl FnMut() -> anyhow::Result<Option<f64>>,
) -> anyhow::Result<()> {
    let started = Instant::now();
    while !is_settled(run()?) && started.elapsed() < longest {}
    Ok(())
}

pub fn is_settled(compiling_percent: Option<f64>) -> bool {
    compiling_percent.is_none_or(|percent| percent <= SETTLED_PERCENT)
}

/// For a Kafka that has just started. `percent` scales the records and the time.
pub fn general(rig: &Rig, cluster: &mut Cluster, workload: &Workload, percent: u32) -> anyhow::Result<()> {
    until_settled(FOR_A_BROKER * workload.brokers * percent / 100, || {
        let clocks: Vec<_> = cluster.pids().into_iter().map(CpuClock::start).collect::<Result<_, _>>()?;
        round(rig, cluster, workload, percent)?;
        let total =
            |part: fn(&CpuClock) -> anyhow::Result<f64>| clocks.iter().map(part).sum::<anyhow::Result<f64>>();
        let (compiling_s, all_s) = (total(CpuClock::compiling_s)?, total(CpuClock::elapsed_s)?);
        let share = (all_s > 0.0).then(|| 100.0 * compiling_s / all_s);
        share.inspect(|share| eprintln!("{}: {share:.0}% of its CPU time went to compiling", cluster.name()));
        Ok(share)
    })?;
    cluster.settle(rig, LONGEST_QUIETING)
}

fn round(rig: &Rig, cluster: &mut Cluster, workload: &Workload, percent: u32) -> anyhow::Result<()> {
    let topic = cluster.create_topic(rig, &workload.plain(20))?;
    let step = STEP * workload.brokers * percent / 100;
    for (records, flags) in LOADS {
        let flags = flags.split(' ').chain(["--end-to-end"]).map(str::to_owned).collect();
        let records = scaled(records / u64::from(workload.brokers), percent);
        let load = Load { records, flags, ..Load::default() };
        let (mut driver, started) = (Driver::produce(rig, cluster, &topic, &load)?, Instant::now());
        while started.elapsed() < step && !driver.has_ended()? {
            rig.pause(step / 50)?;
        }
        if driver.has_ended()? {
            driver.finish()?;
        }
    }
    cluster.delete_topics(rig)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs_made(longest: Duration, shares: &[Option<f64>]) -> usize {
        let mut left = shares.iter();
        until_settled(longest, || Ok(*left.next().unwrap())).unwrap();
        shares.len() - left.len()
    }

    #[test]
    fn warming_ends_when_compiling_has_settled_or_the_time_is_up() {
        let shares = [Some(40.0), Some(14.0), Some(2.0), Some(1.0)];
        assert_eq!(runs_made(Duration::MAX, &shares), 3);
        assert_eq!(runs_made(Duration::ZERO, &shares), 1);
        assert_eq!(runs_made(Duration::MAX, &[None, None]), 1);
    }
}
