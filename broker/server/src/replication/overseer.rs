//! Looks after the partitions that wait for a follower or for the controller. The others cost nothing.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use millrace_runtime::{self as runtime, Signal, steady_ms};
use millrace_state::controller::{Command, MAX_ITEMS_PER_COMMAND};

use crate::partition::Partition;
use crate::shard::Shard;

const TICK: Duration = Duration::from_millis(50);
const RESEND_MS: i64 = 1000;

#[derive(Default)]
pub struct Overseer {
    /// Each is here, or in the running task's list, at most once.
    added: RefCell<Vec<Rc<Partition>>>,
    grown: Signal,
    is_sending: Cell<bool>,
}

impl Overseer {
    pub fn add(&self, partition: Rc<Partition>) {
        self.added.borrow_mut().push(partition);
        self.grown.raise();
    }
}

struct Charge {
    partition: Rc<Partition>,
    /// The state that the controller last heard from this replica about, and when.
    sent: Option<((i32, i32), i64)>,
}

pub(super) async fn run(shard: Rc<Shard>) {
    let overseer = &shard.replication.overseer;
    let mut charges = Vec::new();
    loop {
        overseer.grown.until(|| !charges.is_empty() || !overseer.added.borrow().is_empty()).await;
        runtime::sleep(TICK).await;
        charges.extend(overseer.added.take().into_iter().map(|partition| Charge { partition, sent: None }));
        let now_ms = steady_ms();
        charges.retain(|charge| charge.partition.oversee(now_ms));
        if !overseer.is_sending.get() {
            send_due(&shard, &mut charges, now_ms);
        }
    }
}

fn send_due(shard: &Rc<Shard>, charges: &mut [Charge], now_ms: i64) {
    let (mut changes, mut logs) = (Vec::new(), Vec::new());
    for Charge { partition, sent } in charges {
        let replica = partition.replica();
        let Some(state) = replica.needs_controller().then(|| replica.epochs()) else { continue };
        if sent.is_none_or(|(told, at_ms)| told != state || now_ms - at_ms >= RESEND_MS) {
            *sent = Some((state, now_ms));
            changes.extend(replica.isr_change());
            logs.extend(replica.log_report());
        }
    }
    if changes.is_empty() && logs.is_empty() {
        return;
    }
    let (broker, broker_epoch, shard) = (shard.node.id, shard.control().broker_epoch(), shard.clone());
    shard.replication.overseer.is_sending.set(true);
    runtime::spawn(async move {
        // An image is the only answer that counts, and what gets none is sent again.
        for changes in changes.chunks(MAX_ITEMS_PER_COMMAND).map(<[_]>::to_vec) {
            let _ = shard.control().submit(Command::AlterIsr { broker, broker_epoch, changes }).await;
        }
        for logs in logs.chunks(MAX_ITEMS_PER_COMMAND).map(<[_]>::to_vec) {
            let _ = shard.control().submit(Command::ReportLogs { broker, broker_epoch, logs }).await;
        }
        shard.replication.overseer.is_sending.set(false);
    });
}
