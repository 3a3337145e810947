//! Topic settings.

use super::setting::{Allowed, NO_LIMIT, Section, Support, key, unset};
use super::value::Kind::{Boolean, Double, Int, List, Long, String};

pub(super) const SECTIONS: &[Section] = &[
    Section {
        title: "Topic settings",
        support: Support::Honoured,
        settings: &[
            key("cleanup.policy", List, "delete")
                .one_of(&["compact", "delete"])
                .inherits(&["log.cleanup.policy"])
                .doc("Whether old records are deleted, compacted by key, or both."),
            key("retention.ms", Long, "604800000")
                .at_least(-1)
                .inherits(&["log.retention.ms", "log.retention.minutes", "log.retention.hours"])
                .doc("Age at which a segment is deleted; -1 for never."),
            key("retention.bytes", Long, "-1")
                .inherits(&["log.retention.bytes"])
                .doc("Size to which a partition is cut back; -1 for no limit."),
            key("segment.bytes", Int, "1073741824")
                .at_least(1_048_576)
                .inherits(&["log.segment.bytes"])
                .doc("Size at which a new segment starts."),
            unset("internal.segment.bytes", Int)
                .at_least(1)
                .internal()
                .doc("Replaces `segment.bytes`, without its lower limit; for tests."),
            key("segment.ms", Long, "604800000")
                .at_least(1)
                .inherits(&["log.roll.ms", "log.roll.hours"])
                .doc("Age at which a new segment starts."),
            key("segment.jitter.ms", Long, "0")
                .at_least(0)
                .inherits(&["log.roll.jitter.ms", "log.roll.jitter.hours"])
                .doc("Most time taken off `segment.ms` at random."),
            key("segment.index.bytes", Int, "10485760")
                .at_least(4)
                .inherits(&["log.index.size.max.bytes"])
                .doc("Size at which an index gets sparser."),
            key("index.interval.bytes", Int, "4096")
                .at_least(0)
                .inherits(&["log.index.interval.bytes"])
                .doc("Distance between index entries."),
            key("flush.messages", Long, NO_LIMIT)
                .at_least(1)
                .inherits(&["log.flush.interval.messages"])
                .doc("Records between syncs; with 1, a reply waits for `fdatasync`."),
            key("flush.ms", Long, NO_LIMIT)
                .at_least(0)
                .inherits(&["log.flush.interval.ms", "log.flush.scheduler.interval.ms"])
                .doc("Longest time between a write and its sync."),
            key("min.insync.replicas", Int, "1")
                .at_least(1)
                .inherits(&["min.insync.replicas"])
                .doc("In-sync replicas that `acks=all` needs."),
            key("max.message.bytes", Int, "1048588")
                .at_least(0)
                .inherits(&["message.max.bytes"])
                .doc("Largest record batch, after compression."),
            key("compression.type", String, "producer")
                .one_of(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"])
                .inherits(&["compression.type"])
                .doc("Codec in which batches are stored; `producer` keeps theirs."),
            key("compression.gzip.level", Int, "-1")
                .allow(Allowed::GzipLevel)
                .inherits(&["compression.gzip.level"])
                .doc("Level when the broker compresses with gzip."),
            key("compression.zstd.level", Int, "3")
                .between(-131_072, 22)
                .inherits(&["compression.zstd.level"])
                .doc("Level when the broker compresses with zstd."),
            key("message.timestamp.type", String, "CreateTime")
                .one_of(&["CreateTime", "LogAppendTime"])
                .inherits(&["log.message.timestamp.type"])
                .doc("Whose clock stamps records: the producer's or the broker's."),
            key("message.timestamp.before.max.ms", Long, NO_LIMIT)
                .at_least(0)
                .inherits(&["log.message.timestamp.before.max.ms"])
                .doc("How far a timestamp may lie in the past."),
            key("message.timestamp.after.max.ms", Long, "3600000")
                .at_least(0)
                .inherits(&["log.message.timestamp.after.max.ms"])
                .doc("How far a timestamp may lie in the future."),
            key("delete.retention.ms", Long, "86400000")
                .at_least(0)
                .inherits(&["log.cleaner.delete.retention.ms"])
                .doc("How long compaction keeps a tombstone."),
            key("min.compaction.lag.ms", Long, "0")
                .at_least(0)
                .inherits(&["log.cleaner.min.compaction.lag.ms"])
                .doc("Age below which a record is not compacted."),
            key("max.compaction.lag.ms", Long, NO_LIMIT)
                .at_least(1)
                .inherits(&["log.cleaner.max.compaction.lag.ms"])
                .doc("Age at which a record forces a compaction."),
            key("min.cleanable.dirty.ratio", Double, "0.5")
                .between(0, 1)
                .inherits(&["log.cleaner.min.cleanable.ratio"])
                .doc("Uncompacted share of a log that starts a compaction."),
        ],
    },
    Section {
        title: "Replication",
        support: Support::Honoured,
        settings: &[
            key("follower.replication.throttled.replicas", List, "")
                .allow(Allowed::Replicas)
                .doc("`PARTITION:BROKER` pairs, or `*`, that fetch at the follower's throttled rate."),
            key("leader.replication.throttled.replicas", List, "")
                .allow(Allowed::Replicas)
                .doc("`PARTITION:BROKER` pairs, or `*`, that send at the leader's throttled rate."),
            key("unclean.leader.election.enable", Boolean, "false")
                .inherits(&["unclean.leader.election.enable"])
                .doc("Whether a replica that may lack acknowledged records can lead when no other can."),
        ],
    },
    Section {
        title: "Tiered storage",
        support: Support::Ignored("there is no tiered storage"),
        settings: &[
            key("local.retention.bytes", Long, "-2").at_least(-2).inherits(&["log.local.retention.bytes"]),
            key("local.retention.ms", Long, "-2").at_least(-2).inherits(&["log.local.retention.ms"]),
            key("remote.copy.lag.bytes", Long, "-1").at_least(-1).inherits(&["log.remote.copy.lag.bytes"]),
            key("remote.copy.lag.ms", Long, "0").at_least(-1).inherits(&["log.remote.copy.lag.ms"]),
            key("remote.log.copy.disable", Boolean, "false"),
            key("remote.log.delete.on.disable", Boolean, "false"),
        ],
    },
    Section {
        title: "Deletion",
        support: Support::Ignored("a deleted segment stays readable until its last reader is done"),
        settings: &[key("file.delete.delay.ms", Long, "60000")
            .at_least(0)
            .inherits(&["log.segment.delete.delay.ms"])],
    },
    Section {
        title: "Tiered storage",
        support: Support::Refused("Millrace has no tiered storage"),
        settings: &[key("remote.storage.enable", Boolean, "false")],
    },
    Section {
        title: "Share groups",
        support: Support::Refused("Millrace has no share groups"),
        settings: &[key("errors.deadletterqueue.group.enable", Boolean, "false")],
    },
    Section {
        title: "Preallocation",
        support: Support::Refused("Millrace does not preallocate segments"),
        settings: &[key("preallocate", Boolean, "false").inherits(&["log.preallocate"])],
    },
    Section {
        title: "LZ4",
        support: Support::Refused("Millrace's LZ4 encoder has one level"),
        settings: &[key("compression.lz4.level", Int, "9")
            .between(1, 17)
            .inherits(&["compression.lz4.level"])],
    },
    Section {
        title: "Limits",
        support: Support::Refused("Millrace does not enforce this limit"),
        settings: &[key("max.decompressed.message.bytes", Int, "2147483639")
            .between(1, 2_147_483_639)
            .inherits(&["max.decompressed.message.bytes"])],
    },
];
