//! Flags of Kafka's tools that have no counterpart here. Each is refused with what to do instead.

use std::ffi::OsString;

const TOOLS: &[&str] =
    &["topics", "produce", "consume", "groups", "configs", "offsets", "brokers", "acls", "users"];

/// The commands, their flags, and the reason.
const REFUSED: &[(&[&str], &[&str], &str)] = &[
    (
        TOOLS,
        &["--zookeeper", "--zk-tls-config-file"],
        "there is no ZooKeeper. Name a broker with --bootstrap-server HOST:PORT, or leave it out for localhost:9092",
    ),
    (TOOLS, &["--bootstrap-controller"], "name a broker with --bootstrap-server HOST:PORT"),
    (&["consume", "groups"], &["--new-consumer"], "leave it out, as there is only one consumer"),
    (&["consume"], &["--blacklist"], "choose topics with --include REGEX"),
    (&["consume"], &["--enable-systest-events"], "it serves Kafka's own system tests"),
    (&["topics"], &["--delete-config"], "use `millrace configs --alter --topic TOPIC --delete-config KEY`"),
    (
        &["acls"],
        &["--delegation-token", "--user-principal"],
        "those ACLs are for delegation tokens, which Millrace does not have",
    ),
    (
        &["dump-log"],
        &["--cluster-metadata-decoder", "--remote-log-metadata-decoder", "--share-group-state-decoder"],
        "only --offsets-decoder and --transaction-log-decoder are built in. --print-data-log shows the raw bytes",
    ),
];

/// The message for the first refused flag among `arguments`, which start with the command.
pub fn find(mut arguments: impl Iterator<Item = OsString>) -> Option<String> {
    let command = arguments.next()?.into_string().ok()?;
    arguments.find_map(|argument| {
        let flag = argument.to_str()?.split('=').next()?;
        let (_, _, reason) = REFUSED
            .iter()
            .find(|(commands, flags, _)| commands.contains(&command.as_str()) && flags.contains(&flag))?;
        Some(format!("{flag} is not supported: {reason}"))
    })
}
