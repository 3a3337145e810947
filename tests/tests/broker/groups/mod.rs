//! Consumer groups over the wire. Timeouts and expiry are tested on a virtual clock, in `millrace-state`.

mod admin;
mod members;
mod offsets;
pub mod transactions;

use millrace_tests::{Broker, Client, Setup};

const OFFSETS_TOPIC: &str = "__consumer_offsets";

fn setup() -> Setup {
    Broker::setup().set("offsets.topic.num.partitions", 3).set("group.consumer.assignment.interval.ms", 0)
}

/// A connection to a broker whose coordinators serve.
fn connect(broker: &Broker) -> Client {
    let mut client = broker.client();
    client.await_coordinators();
    client
}
