//! The JSON API. `tests/interop/console` has the pages in a browser.

mod access;
mod bad_input;
mod listings;
mod records;
mod sites;

use millrace_tests::{Broker, Setup};

fn with_http() -> Setup {
    Broker::setup()
        .set("http.listener", "127.0.0.1:0")
        .set("offsets.topic.num.partitions", 2)
        .set("transaction.state.log.num.partitions", 1)
        .set("group.initial.rebalance.delay.ms", 0)
        .set("group.consumer.assignment.interval.ms", 0)
}
