//! Broker settings of quotas and of the first user.

use super::setting::{Section, Support, key, unset};
use super::value::Kind::{Int, Password, String};

pub(super) const SECTIONS: &[Section] = &[
    Section {
        title: "The first user",
        support: Support::Honoured,
        settings: &[
            unset("sasl.scram.first.user", String)

                .doc("A user that gets both SCRAM credentials at a start, if the cluster has no SCRAM user."),
            unset("sasl.scram.first.password", Password).doc("That user's password."),
        ],
    },
    Section {
        title: "Quotas",
        support: Support::Honoured,
        settings: &[
            key("quota.window.num", Int, "11")
                .at_least(1)
                .doc("A client may save up its [quota](quotas.md) for one window fewer than this, and at least one."),
            key("quota.window.size.seconds", Int, "1").at_least(1).doc("The length of such a window."),
            key("controller.quota.window.num", Int, "11")
                .at_least(1)
                .doc("For how many windows a client may save up its `controller_mutation_rate`."),
            key("controller.quota.window.size.seconds", Int, "1").at_least(1).doc("The length of such a window."),
        ],
    },
];
