//! Settings of the HTTP listener and of the process's own log.

use super::setting::{Allowed, Section, Support, key};
use super::value::Kind::{Boolean, Int, List, String};

pub(super) const SECTIONS: &[Section] = &[Section {
    title: "HTTP and logging",
    support: Support::Honoured,
    settings: &[
        key("http.listener", String, "127.0.0.1:9644").doc(
            "`HOST:PORT` or `https://HOST:PORT` for metrics, health checks and the console. Empty turns it off. \
             If it is unset and the port is taken, the node warns and goes on without it.",
        ),
        key("http.allowed.hosts", List, "").doc(
            "Names under which browsers may reach the console and the API, besides IP addresses, `localhost`, \
             the machine's name and the listeners' hosts.",
        ),
        key("http.metrics.anonymous", Boolean, "false")
            .doc("Serves `/metrics` to anyone. Otherwise it takes the console's login, and Describe on the cluster."),
        key("http.metrics.max.topics", Int, "1000")
            .at_least(0)
            .doc("Topics that get series of their own in `/metrics`: those with the most traffic."),
        key("http.metrics.max.group.lags", Int, "1000")
            .at_least(0)
            .doc("Pairs of a group and a topic whose lag `/metrics` shows. With 0, lag is not measured."),
        key("logging.format", String, "text")
            .allow(Allowed::OneOfAnyCase(&["text", "json"]))
            .doc("How the node writes its log to standard error."),
        key("logging.level", String, "info")
            .allow(Allowed::OneOfAnyCase(&["error", "warn", "info", "debug"]))
            .doc("The least severe messages that are logged."),
    ],
}];
