//! Time to the first produce, and memory at rest.

use std::time::Duration;

use serde_json::Value;

use crate::broker::Broker;
use crate::measure::{FIRST_PRODUCE, IDLE_MEMORY, Run};
use crate::procfs;
use crate::rig::Rig;
use crate::workload::Workload;

const REST: Duration = Duration::from_secs(1);

pub fn run(rig: &Rig, workload: &Workload) -> anyhow::Result<Vec<Run>> {
    let run = |&system| {
        let broker = Broker::start(rig, system, workload)?;
        rig.pause(REST)?;
        let values = vec![
            (FIRST_PRODUCE, broker.time_to_first_produce.as_secs_f64() * 1e3),
            (IDLE_MEMORY, procfs::memory_mib(broker.pid(), "VmRSS")?),
        ];
        Ok(Run { system, values, loadgen: Value::Null }.announce(&workload.name))
    };
    (0..workload.runs).flat_map(|_| &rig.systems).map(run).collect()
}
