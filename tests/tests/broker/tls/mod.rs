//! SSL listeners.

mod handshakes;
mod renewal;
mod traffic;

use std::io;

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_tests::certificates::Authority;
use millrace_tests::{Broker, Client, Setup};

fn secured(authority: &Authority) -> Setup {
    Broker::setup().set("listeners", "SSL://127.0.0.1:0").set_all(authority.server("broker").settings())
}

/// A connection that has had an answer.
fn try_served(broker: &Broker, settings: &[(String, String)]) -> io::Result<Client> {
    let mut client = Client::try_connect_tls(broker.address(), settings)?;
    client.try_call(&ApiVersionsRequest::default(), 0).map(|_| client)
}
