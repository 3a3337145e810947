//! Broker settings that Millrace honours, and that matter in a cluster.

use super::setting::{NO_LIMIT, Section, Support, key, unset};
use super::value::Kind::{Boolean, Int, List, Long, String};

const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

pub(super) const SECTIONS: &[Section] = &[
    Section {
        title: "Cluster",
        support: Support::Honoured,
        settings: &[
            key("process.roles", List, "broker,controller")
                .one_of(&["broker", "controller"])
                .doc("What this node is. With `zookeeper.connect`, the default is `broker`."),
            key("controller.quorum.voters", List, "").doc("The controllers, as `ID@HOST:PORT`."),
            key("controller.quorum.bootstrap.servers", List, "")
                .doc("The controllers as `HOST:PORT`, if the voters are not given."),
            unset("zookeeper.connect", String)
                .internal()
                .doc("The controllers as `HOST:PORT`, in a file from ZooKeeper's days."),
            key("broker.heartbeat.interval.ms", Int, "250")
                .at_least(10)
                .doc("Longest time between a node's heartbeats. It shrinks to fit short timeouts."),
            key("broker.session.timeout.ms", Int, "2000")
                .at_least(100)
                .doc("On controllers: silence after which a broker loses its leaderships."),
            key("controller.quorum.fetch.timeout.ms", Int, "1000")
                .at_least(100)
                .doc("Silence after which the active controller is replaced."),
            key("initial.broker.registration.timeout.ms", Int, "60000")
                .at_least(1)
                .doc("How long a starting broker that is no controller waits for one."),
            key("controlled.shutdown.enable", Boolean, "true")
                .doc("Whether a broker hands over its leaderships before it stops."),
            key("auto.leader.rebalance.enable", Boolean, "true")
                .doc("On controllers: whether leadership returns to the preferred replica."),
            key("leader.imbalance.check.interval.seconds", Long, "5")
                .at_least(1)
                .doc("On controllers: time between checks for that."),
        ],
    },
    Section {
        title: "Replication",
        support: Support::Honoured,
        settings: &[
            unset("inter.broker.listener.name", String)
                .doc("Listener that followers fetch from. Unset: `PLAINTEXT`, or else the first."),
            key("replica.lag.time.max.ms", Long, "30000")
                .at_least(1)
                .doc("How long a follower may lag before it leaves the in-sync set."),
            key("replica.fetch.max.bytes", Int, "1048576")
                .at_least(0)
                .doc("Bytes that a follower asks for, per partition."),
            key("replica.fetch.response.max.bytes", Int, "10485760")
                .at_least(0)
                .doc("Bytes that a follower asks for, per fetch."),
            key("replica.fetch.min.bytes", Int, "1")
                .at_least(0)
                .doc("Bytes that a follower's fetch waits for."),
            key("replica.fetch.wait.max.ms", Int, "500").at_least(0).doc("How long it waits for them."),
            key("replica.fetch.backoff.ms", Int, "1000")
                .at_least(0)
                .doc("Longest pause after a failed fetch."),
            key("replica.socket.timeout.ms", Int, "30000")
                .at_least(1)
                .doc("How long a follower waits for its leader's answer."),
            unset("replica.selector.class", String)
                .one_of(&[RACK_AWARE_SELECTOR])
                .doc("Kafka's `RackAwareReplicaSelector` lets consumers read from a replica in their rack."),
            key("leader.replication.throttled.rate", Long, NO_LIMIT)
                .at_least(0)
                .internal()
                .doc("Bytes per second that a broker sends for throttled replicas."),
            key("follower.replication.throttled.rate", Long, NO_LIMIT)
                .at_least(0)
                .internal()
                .doc("Bytes per second that a broker fetches for throttled replicas."),
            key("unclean.leader.election.enable", Boolean, "false")
                .doc("Default of `unclean.leader.election.enable`."),
        ],
    },
];
