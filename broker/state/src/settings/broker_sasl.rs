//! Broker settings for logins.

use super::setting::{Section, Support, key, unset};
use super::value::Kind::{Int, List, Long, Password};

pub(super) const SECTIONS: &[Section] = &[Section {
    title: "SASL",
    support: Support::Honoured,
    settings: &[
        key("sasl.enabled.mechanisms", List, "SCRAM-SHA-256,SCRAM-SHA-512")
            .doc("What SASL listeners offer, of `PLAIN`, `SCRAM-SHA-256` and `SCRAM-SHA-512`."),
        unset("sasl.jaas.config", Password).doc(
            "PLAIN's users, and this node's own login. Only with `listener.name.NAME.MECHANISM.` in front.",
        ),
        key("sasl.server.max.receive.size", Int, "524288").at_least(1).doc("Largest request of a login."),
        key("connection.failed.authentication.delay.ms", Int, "100")
            .at_least(0)
            .doc("How long the answer to a failed login is held back."),
        key("connections.max.reauth.ms", Long, "0")
            .doc("Time after which a connection must log in again; 0 for never."),
    ],
}];
