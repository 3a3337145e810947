//! The HTTP listener, `/metrics` and the log.

mod figures;
mod https;
mod lag;
mod listener;
mod logs;

use millrace_tests::{Broker, Setup};

fn with_http() -> Setup {
    Broker::setup().set("http.listener", "127.0.0.1:0").set("offsets.topic.num.partitions", 2)
}
