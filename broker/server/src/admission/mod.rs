//! Which new connections are served: the limits on their number and rate, and on open files.
//!
//! Its lock is taken when a connection opens or closes, and never for a request.

mod limits;
mod pace;
mod shortage;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use futures_channel::oneshot;
use millrace_state::settings::listener_key;

pub use limits::{CurrentLimits, Limits, most_connections};
pub use pace::Pace;
pub use shortage::{Spare, is_out_of_files};

use crate::config::BrokerConfig;
use crate::descriptors::Descriptors;

/// One listener's place among the limits.
pub struct Gate {
    pub name: Arc<str>,
    /// The inter-broker listener, if clients have another. The broker's limits pass it over, as in Kafka.
    pub is_protected: bool,
    pub max_connections: usize,
    pub per_second: Option<u32>,
    /// How many connections of all listeners leave it a file.
    files: usize,
}

impl Gate {
    pub fn new(config: &BrokerConfig, name: &str, descriptors: &Descriptors) -> Self {
        let is_protected =
            config.has_protected_listener() && name == config.replication.inter_broker_listener;
        let (max_connections, per_second) = limits::of_listener(config, name);
        let files = if is_protected { descriptors.connections } else { descriptors.client_connections };
        Self { name: name.into(), is_protected, max_connections, per_second, files }
    }
}

#[derive(Default)]
pub struct Admission(Mutex<Open>);

#[derive(Default)]
struct Open {
    total: usize,
    by_listener: HashMap<Arc<str>, usize>,
    /// Without those that have none.
    by_address: HashMap<IpAddr, usize>,
    /// Oldest first. Dropping a sender closes its connection.
    sheddable: BTreeMap<u64, oneshot::Sender<()>>,
    next_number: u64,
}

/// A connection's place, until it is dropped.
pub struct Ticket {
    admission: Arc<Admission>,
    listener: Arc<str>,
    address: IpAddr,
    number: u64,
    shed: Option<oneshot::Receiver<()>>,
}

impl Admission {
    /// The error names the limit and the cure.
    pub fn admit(self: &Arc<Self>, gate: &Gate, address: IpAddr, limits: &Limits) -> Result<Ticket, String> {
        let mut open = self.lock();
        let (total, name) = (open.total, &gate.name);
        let on_listener = open.by_listener.get(name).copied().unwrap_or(0);
        let from_address = open.by_address.get(&address).copied().unwrap_or(0);
        if from_address >= limits.for_address(address) {
            return Err(format!(
                "{from_address} connections from its address are open. Raise max.connections.per.ip, or its override"
            ));
        }
        if on_listener >= gate.max_connections {
            let key = listener_key(name, "max.connections");
            return Err(format!("{on_listener} connections to {name} are open. Raise {key}"));
        }
        if total >= limits.max_connections && !gate.is_protected {
            return Err(format!("{total} connections are open. Raise max.connections"));
        }
        if total >= gate.files {
            return Err(format!("{total} connections are open. Raise `ulimit -n` or `ulimit -v`"));
        }
        open.total += 1;
        open.by_listener.insert(name.clone(), on_listener + 1);
        open.by_address.insert(address, from_address + 1);
        open.next_number += 1;
        let number = open.next_number;
        let shed = (!gate.is_protected).then(|| {
            let (closer, shed) = oneshot::channel();
            open.sheddable.insert(number, closer);
            shed
        });
        Ok(Ticket { admission: self.clone(), listener: name.clone(), address, number, shed })
    }

    /// Closes up to `count` of the newest connections, and says how many.
    fn shed(&self, count: usize) -> usize {
        let mut open = self.lock();
        std::iter::from_fn(|| open.sheddable.pop_last()).take(count).count()
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.0.lock().expect("no holder panics")
    }
}

impl Ticket {
    /// Ends when the connection must give up its file.
    pub async fn shed(&mut self) {
        match &mut self.shed {
            Some(shed) => drop(shed.await),
            None => std::future::pending().await,
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut open = self.admission.lock();
        open.total -= 1;
        open.sheddable.remove(&self.number);
        *open.by_listener.get_mut(&self.listener).expect("it was counted") -= 1;
        if let Some(others @ 1..) = open.by_address.remove(&self.address).map(|count| count - 1) {
            open.by_address.insert(self.address, others);
        }
    }
}
