//! What the client and the embedded broker used, and whether the client set the pace.

use std::fs;
use std::time::Duration;

use anyhow::bail;
use core_affinity::CoreId;
use serde_json::{Value, json};

use crate::embedded::Embedded;
use crate::output::{MB, note};

/// A thread that sleeps less than the rest of its time is hardly waiting for the broker.
const BOTTLENECK_BUSY_SHARE: f64 = 0.9;
/// Shorter runs say more about starting than about the pace.
const SHORTEST_JUDGED_RUN: Duration = Duration::from_millis(200);

pub struct Usage {
    client_cpu_s: f64,
    /// The share of the run that the busiest thread was awake.
    busy_share: f64,
    is_bottleneck: bool,
    /// CPU seconds, and the peak of resident bytes.
    broker: Option<(f64, u64)>,
}

pub struct Meter {
    client_cpu_s: f64,
    broker: Option<(String, f64)>,
}

impl Meter {
    pub fn start(broker: Option<&Embedded>) -> Self {
        let broker =
            broker.map(|broker| broker.pid().to_string()).and_then(|pid| Some((pid.clone(), cpu_s(&pid)?)));
        Self { client_cpu_s: cpu_s("self").unwrap_or(0.0), broker }
    }

    /// `waited` is the sleep of the busiest thread. A client that held the rate asked of it was no bottleneck.
    pub fn stop(self, elapsed: Duration, waited: Duration, held_rate: bool) -> Usage {
        let busy_share = 1.0 - (waited.as_secs_f64() / elapsed.as_secs_f64()).min(1.0);
        Usage {
            client_cpu_s: cpu_s("self").unwrap_or(0.0) - self.client_cpu_s,
            busy_share,
            is_bottleneck: !held_rate && busy_share > BOTTLENECK_BUSY_SHARE && elapsed > SHORTEST_JUDGED_RUN,
            broker: self
                .broker
                .and_then(|(pid, before_s)| Some((cpu_s(&pid)? - before_s, peak_resident_bytes(&pid)?))),
        }
    }
}

impl Usage {
    pub fn print(&self, cure: &str) {
        let busy_percent = 100.0 * self.busy_share;
        note!(
            "loadgen used {:.2} CPU seconds, and was busy {busy_percent:.0}% of the time.",
            self.client_cpu_s
        );
        if let Some((cpu_s, peak_bytes)) = self.broker {
            note!(
                "The embedded broker used {cpu_s:.2} CPU seconds and at most {:.0} MiB.",
                peak_bytes as f64 / MB
            );
        }
        if self.is_bottleneck {
            note!("loadgen itself was the bottleneck: it hardly waited for the broker. {cure}");
        }
    }

    pub fn client_json(&self) -> Value {
        json!({ "cpu_s": self.client_cpu_s, "busy_share": self.busy_share, "bottleneck": self.is_bottleneck })
    }

    pub fn broker_json(&self) -> Value {
        json!(self.broker.map(|(cpu_s, peak_bytes)| json!({ "cpu_s": cpu_s, "peak_rss_bytes": peak_bytes })))
    }
}

/// User and system time of all of a process's threads.
fn cpu_s(pid: &str) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The program's name may hold spaces, so fields are counted from its closing bracket.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: u64 = times.map(|field| field.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

fn peak_resident_bytes(pid: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

/// Pins the calling thread, which is the `turn`-th of the client's, if `--cpus` was given.
pub fn pin(cpus: &[usize], turn: usize) -> anyhow::Result<()> {
    let Some(&id) = cpus.iter().cycle().nth(turn) else { return Ok(()) };
    if id >= rustix::thread::CpuSet::MAX_CPU || !core_affinity::set_for_current(CoreId { id }) {
        bail!("--cpus names CPU {id}, which this process may not use");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_client_that_fell_short_is_the_bottleneck() {
        let judge = |elapsed_ms, waited_ms, held_rate| {
            let [elapsed, waited] = [elapsed_ms, waited_ms].map(Duration::from_millis);
            Meter::start(None).stop(elapsed, waited, held_rate).is_bottleneck
        };
        assert!(judge(1000, 50, false));
        assert!(!judge(1000, 50, true));
        assert!(!judge(1000, 500, false));
        assert!(!judge(100, 0, false));
    }
}
