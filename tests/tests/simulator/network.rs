//! Messages between processes: lost, delayed, repeated, reordered, and cut off in either direction.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use millrace_state::metadata::NodeId;

use crate::executor::Process;
use crate::world::World;

/// Brokers are the hosts from 1 up.
pub const QUORUM: NodeId = 0;
pub const CLIENTS: NodeId = -1;
const LATEST_MS: u64 = 5_000;

#[derive(Clone, Copy)]
pub enum Outage {
    Drops,
    /// What is sent meanwhile arrives afterwards, as over TCP.
    Holds,
}

#[derive(Default)]
pub struct Network {
    /// By sender and receiver, with the time at which each ends.
    outages: RefCell<BTreeMap<(NodeId, NodeId), (Outage, u64)>>,
}

impl Network {
    pub fn cut(&self, from: NodeId, to: NodeId, outage: Outage, until_ms: u64) {
        self.outages.borrow_mut().insert((from, to), (outage, until_ms));
    }

    pub fn mend(&self) {
        self.outages.take();
    }

    /// The outage of a link at that time, and how long it still lasts.
    pub fn outage(&self, from: NodeId, to: NodeId, now_ms: u64) -> Option<(Outage, u64)> {
        let (outage, until_ms) = *self.outages.borrow().get(&(from, to))?;
        (until_ms > now_ms).then(|| (outage, until_ms - now_ms))
    }
}

impl World {
    /// How long a message takes, unless it is lost.
    pub fn transit_ms(&self, from: NodeId, to: NodeId) -> Option<u64> {
        let held_ms = match self.network.outage(from, to, self.now_ms()) {
            Some((Outage::Drops, _)) => return None,
            Some((Outage::Holds, rest_ms)) => rest_ms,
            None => 0,
        };
        let longest_ms = if self.mishap(self.plan.late_per_mille) { LATEST_MS } else { 20 };
        (!self.mishap(self.plan.lost_per_mille)).then(|| held_ms + self.between(1, longest_ms))
    }

    /// Runs `serve` in the process `to`, perhaps twice and perhaps never, and waits for an answer.
    pub async fn call<T: 'static, F: Future<Output = Option<T>> + 'static>(
        self: &Rc<Self>,
        from: NodeId,
        to: &Rc<Process>,
        timeout_ms: u64,
        serve: impl Fn() -> F,
    ) -> Option<T> {
        let (caller, host) = (self.executor.current(), to.host);
        let mailbox = Rc::new(RefCell::new(None));
        for copy in 0..=u64::from(self.mishap(self.plan.repeated_per_mille)) {
            let Some(delay_ms) = self.transit_ms(from, host) else { continue };
            let (world, mailbox, serving) = (self.clone(), mailbox.clone(), serve());
            self.executor.spawn(to, delay_ms + copy * self.between(0, LATEST_MS), async move {
                if let Some(answer) = serving.await
                    && let Some(delay_ms) = world.transit_ms(host, from)
                {
                    mailbox.borrow_mut().get_or_insert((world.now_ms() + delay_ms, answer));
                    world.executor.wake_at(caller, world.now_ms() + delay_ms);
                }
            });
        }
        let arrived = || mailbox.borrow_mut().take_if(|(at_ms, _)| *at_ms <= self.now_ms());
        self.executor.within(timeout_ms, arrived).await.map(|(_, answer)| answer)
    }
}
