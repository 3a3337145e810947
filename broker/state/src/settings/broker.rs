//! Broker settings that Millrace honours.

use super::setting::{Allowed, NO_LIMIT, Section, Support, key, unset};
use super::value::Kind::{Boolean, Double, Int, List, Long, Short, String};

pub(super) const SECTIONS: &[Section] = &[
    Section {
        title: "Node",
        support: Support::Honoured,
        settings: &[
            unset("node.id", Int)
                .at_least(0)
                .doc("This node's id. Unset: the id in the data folder, or else 1."),
            key("broker.id", Int, "-1").at_least(-1).doc("Older name of `node.id`."),
            unset("broker.rack", String).doc("This broker's rack. Replicas are spread over racks."),
            unset("log.dirs", List).doc("Data folders. Unset: `log.dir`."),
            key("log.dir", List, "./millrace-data").doc("Data folders, if `log.dirs` is unset."),
            unset("log.dir.reserved.bytes", Long)
                .at_least(1 << 20)
                .doc("Space that produces leave free on each volume. Unset: 5%, from 16 MiB to 1 GiB."),
            unset("metadata.log.dir", String).doc("Folder for the metadata. Unset: the first data folder."),
            unset("num.shards", Int)
                .between(1, 1024)
                .doc("Threads that serve requests. Unset: one per usable core."),
            unset("shard.cpus", List).doc("Cores to pin the shards to, such as `0,2,4-7`."),
        ],
    },
    Section {
        title: "Network",
        support: Support::Honoured,
        settings: &[
            key("listeners", List, "PLAINTEXT://127.0.0.1:9092")
                .doc("Addresses to serve, as `NAME://HOST:PORT`."),
            unset("advertised.listeners", List)
                .doc("Addresses that clients are told to use. Unset: `listeners`."),
            unset("controller.listener.names", List)
                .doc("Names the listener on which a controller serves other nodes."),
            key(
                "listener.security.protocol.map",
                String,
                "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
            )
            .doc("Each listener's protocol, as `NAME:PROTOCOL`."),
            key("socket.request.max.bytes", Int, "104857600").at_least(1).doc("Largest request."),
            key("socket.request.read.timeout.ms", Long, "30000")
                .at_least(1)
                .doc("Time in which a request must arrive, once begun, and a TLS handshake must end."),
            key("socket.send.buffer.bytes", Int, "-1")
                .at_least(-1)
                .doc("Socket send buffer; -1 lets the kernel tune it."),
            key("socket.receive.buffer.bytes", Int, "-1")
                .at_least(-1)
                .doc("Socket receive buffer; -1 lets the kernel tune it."),
            key("socket.listen.backlog.size", Int, "1024")
                .at_least(1)
                .doc("Connections that may wait to be accepted."),
            key("queued.max.request.bytes", Long, "-1")
                .doc("Memory for requests in progress; -1 lets the broker choose."),
            key("connections.max.idle.ms", Long, "600000")
                .doc("Silence after which a connection is closed; -1 for never."),
            key("fetch.max.bytes", Int, "57671680")
                .at_least(1024)
                .doc("Most record bytes in one fetch response."),
            key("max.incremental.fetch.session.cache.slots", Int, "1000")
                .at_least(0)
                .doc("Most fetch sessions."),
            key("max.request.partition.size.limit", Int, "2000")
                .at_least(1)
                .doc("Most partitions in a DescribeTopicPartitions response."),
        ],
    },
    Section {
        title: "Topics and logs",
        support: Support::Honoured,
        settings: &[
            key("auto.create.topics.enable", Boolean, "true")
                .doc("Whether asking for an unknown topic creates it."),
            key("delete.topic.enable", Boolean, "true").doc("Whether topics can be deleted."),
            key("num.partitions", Int, "1").at_least(1).doc("Partitions of a topic created without a count."),
            key("default.replication.factor", Int, "1")
                .between(1, 32767)
                .doc("Replicas of a topic created without a count."),
            key("log.retention.check.interval.ms", Long, "300000")
                .at_least(1)
                .doc("Time between checks for segments to delete."),
            key("log.cleaner.enable", Boolean, "true").doc("Whether compaction runs."),
            key("log.cleaner.backoff.ms", Long, "15000")
                .at_least(0)
                .doc("Pause when there is nothing to compact."),
            key("log.cleaner.dedupe.buffer.size", Long, "134217728")
                .at_least(1)
                .doc("Memory for compaction's map of keys."),
            key("transaction.partition.verification.enable", Boolean, "true")
                .doc("Whether Produce below v12 checks that a partition is in the transaction."),
            key("producer.id.expiration.ms", Int, "86400000")
                .at_least(1)
                .doc("How long a silent producer's sequence numbers are kept."),
        ],
    },
    Section {
        title: "Defaults for topics",
        support: Support::Honoured,
        settings: &[
            key("log.cleanup.policy", List, "delete")
                .one_of(&["compact", "delete"])
                .doc("Default of `cleanup.policy`."),
            unset("log.retention.ms", Long).doc("Default of `retention.ms`."),
            unset("log.retention.minutes", Int).doc("Default of `retention.ms`."),
            key("log.retention.hours", Int, "168").doc("Default of `retention.ms`."),
            key("log.retention.bytes", Long, "-1").doc("Default of `retention.bytes`."),
            key("log.segment.bytes", Int, "1073741824")
                .at_least(1_048_576)
                .doc("Default of `segment.bytes`."),
            unset("log.roll.ms", Long).at_least(1).doc("Default of `segment.ms`."),
            key("log.roll.hours", Int, "168").at_least(1).doc("Default of `segment.ms`."),
            unset("log.roll.jitter.ms", Long).at_least(0).doc("Default of `segment.jitter.ms`."),
            key("log.roll.jitter.hours", Int, "0").at_least(0).doc("Default of `segment.jitter.ms`."),
            key("log.index.size.max.bytes", Int, "10485760")
                .at_least(4)
                .doc("Default of `segment.index.bytes`."),
            key("log.index.interval.bytes", Int, "4096")
                .at_least(0)
                .doc("Default of `index.interval.bytes`."),
            key("log.flush.interval.messages", Long, NO_LIMIT)
                .at_least(1)
                .doc("Default of `flush.messages`."),
            unset("log.flush.interval.ms", Long).at_least(0).doc("Default of `flush.ms`."),
            key("log.flush.scheduler.interval.ms", Long, NO_LIMIT).at_least(0).doc("Default of `flush.ms`."),
            key("min.insync.replicas", Int, "1").at_least(1).doc("Default of `min.insync.replicas`."),
            key("message.max.bytes", Int, "1048588").at_least(0).doc("Default of `max.message.bytes`."),
            key("compression.type", String, "producer")
                .one_of(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"])
                .doc("Default of `compression.type`."),
            key("compression.gzip.level", Int, "-1")
                .allow(Allowed::GzipLevel)
                .doc("Default of `compression.gzip.level`."),
            key("compression.zstd.level", Int, "3")
                .between(-131_072, 22)
                .doc("Default of `compression.zstd.level`."),
            key("log.message.timestamp.type", String, "CreateTime")
                .one_of(&["CreateTime", "LogAppendTime"])
                .doc("Default of `message.timestamp.type`."),
            key("log.message.timestamp.before.max.ms", Long, NO_LIMIT)
                .at_least(0)
                .doc("Default of `message.timestamp.before.max.ms`."),
            key("log.message.timestamp.after.max.ms", Long, "3600000")
                .at_least(0)
                .doc("Default of `message.timestamp.after.max.ms`."),
            key("log.cleaner.delete.retention.ms", Long, "86400000")
                .at_least(0)
                .doc("Default of `delete.retention.ms`."),
            key("log.cleaner.min.compaction.lag.ms", Long, "0")
                .at_least(0)
                .doc("Default of `min.compaction.lag.ms`."),
            key("log.cleaner.max.compaction.lag.ms", Long, NO_LIMIT)
                .at_least(1)
                .doc("Default of `max.compaction.lag.ms`."),
            key("log.cleaner.min.cleanable.ratio", Double, "0.5")
                .between(0, 1)
                .doc("Default of `min.cleanable.dirty.ratio`."),
        ],
    },
    Section {
        title: "Groups",
        support: Support::Honoured,
        settings: &[
            key("group.coordinator.rebalance.protocols", List, "classic,consumer")
                .one_of(&["classic", "consumer"])
                .doc("Group protocols on offer."),
            key("group.initial.rebalance.delay.ms", Int, "20")
                .at_least(0)
                .doc("How long a new classic group waits for more members."),
            key("group.min.session.timeout.ms", Int, "6000")
                .at_least(0)
                .doc("Shortest session that a classic member may ask for."),
            key("group.max.session.timeout.ms", Int, "1800000")
                .at_least(1)
                .doc("Longest session that a classic member may ask for."),
            key("group.max.size", Int, "2147483647").at_least(1).doc("Most members of a classic group."),
            key("group.consumer.session.timeout.ms", Int, "45000")
                .at_least(1)
                .doc("Session of a `consumer` protocol member."),
            key("group.consumer.min.session.timeout.ms", Int, "45000")
                .at_least(1)
                .doc("Lower limit of that session."),
            key("group.consumer.max.session.timeout.ms", Int, "60000")
                .at_least(1)
                .doc("Upper limit of that session."),
            key("group.consumer.heartbeat.interval.ms", Int, "5000")
                .at_least(1)
                .doc("Heartbeat interval of a `consumer` protocol member."),
            key("group.consumer.min.heartbeat.interval.ms", Int, "5000")
                .at_least(1)
                .doc("Lower limit of that interval."),
            key("group.consumer.max.heartbeat.interval.ms", Int, "15000")
                .at_least(1)
                .doc("Upper limit of that interval."),
            key("group.consumer.max.size", Int, "2147483647")
                .at_least(1)
                .doc("Most members of a `consumer` protocol group."),
            key("group.consumer.assignment.interval.ms", Int, "1000")
                .at_least(0)
                .doc("Shortest time between two assignments of such a group."),
            key("group.consumer.assignors", List, "uniform,range")
                .doc("Assignors on offer: `uniform`, `range`. The first is the default."),
            key("group.consumer.migration.policy", String, "bidirectional")
                .allow(Allowed::OneOfAnyCase(&["disabled", "downgrade", "upgrade", "bidirectional"]))
                .doc("Which way a group with members may change protocol."),
            key("offset.metadata.max.bytes", Int, "4096")
                .at_least(0)
                .doc("Longest metadata in an offset commit."),
            key("offsets.commit.timeout.ms", Int, "5000")
                .at_least(1)
                .doc("How long a group's records may wait for the in-sync replicas."),
            key("offsets.load.buffer.size", Int, "5242880")
                .at_least(1)
                .doc("Bytes read at a time when groups are loaded."),
            key("offsets.retention.minutes", Int, "10080")
                .at_least(1)
                .doc("How long unused offsets are kept."),
            key("offsets.retention.check.interval.ms", Long, "600000")
                .at_least(1)
                .doc("Time between checks for expired offsets."),
            key("offsets.topic.num.partitions", Int, "50")
                .at_least(1)
                .doc("Partitions of `__consumer_offsets`, when it is created."),
            key("offsets.topic.replication.factor", Short, "3")
                .at_least(1)
                .doc("Its replicas. If unset: one for each broker, up to 3, also as brokers join."),
            key("offsets.topic.segment.bytes", Int, "104857600").at_least(1_048_576).doc("Its segment size."),
        ],
    },
];
