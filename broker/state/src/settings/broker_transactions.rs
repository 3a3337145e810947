//! Broker settings of the transaction coordinator.

use super::setting::{Section, Support, key};
use super::value::Kind::{Boolean, Int, Short};

pub(super) const SECTIONS: &[Section] = &[
    Section {
        title: "Transaction coordinator",
        support: Support::Honoured,
        settings: &[
            key("transaction.max.timeout.ms", Int, "900000")
                .at_least(1)
                .doc("Longest `transaction.timeout.ms` that a producer may ask for."),
            key("transactional.id.expiration.ms", Int, "604800000")
                .at_least(1)
                .doc("How long an unused transactional id is kept."),
            key("transaction.state.log.num.partitions", Int, "50")
                .at_least(1)
                .doc("Partitions of `__transaction_state`, when it is created."),
            key("transaction.state.log.replication.factor", Short, "3")
                .at_least(1)
                .doc("Its replicas. If unset: one for each broker, up to 3, also as brokers join."),
            key("transaction.state.log.min.isr", Int, "2")
                .at_least(1)
                .doc("Its `min.insync.replicas`. With fewer replicas than this, all of them count."),
            key("transaction.state.log.segment.bytes", Int, "104857600")
                .at_least(1)
                .doc("Its segment size. Less than 1 MiB counts as that."),
            key("transaction.state.log.load.buffer.size", Int, "5242880")
                .at_least(1)
                .doc("Bytes that a coordinator reads at a time when it loads."),
        ],
    },
    Section {
        title: "Two-phase commit",
        support: Support::Ignored("there is no two-phase commit"),
        settings: &[key("transaction.two.phase.commit.enable", Boolean, "false")],
    },
];
