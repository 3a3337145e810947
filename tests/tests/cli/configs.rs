use serde_json::{Value, json};

use crate::terminal::Terminal;

/// What was set on the entity, as `KEY=VALUE`.
fn settings(terminal: &Terminal, entity: &str) -> Vec<String> {
    let described = terminal.json(&format!("configs --describe {entity}"));
    let pair =
        |entry: &Value| format!("{}={}", entry["name"].as_str().unwrap(), entry["value"].as_str().unwrap());
    described[0]["configs"].as_array().unwrap().iter().map(pair).collect()
}

#[test]
fn a_topics_settings_are_added_shown_and_deleted() {
    let terminal = Terminal::new();
    terminal.create("t", 1);
    let entity = "--entity-type topics --entity-name t";
    let altered = terminal
        .ok(&format!("configs --alter {entity} --add-config retention.ms=5,cleanup.policy=[compact,delete]"));
    assert_eq!(altered, "Completed updating config for topic t.\n");
    assert_eq!(settings(&terminal, "--topic t"), ["cleanup.policy=compact,delete", "retention.ms=5"]);
    assert_eq!(
        terminal.json("configs --alter --topic t --delete-config retention.ms"),
        json!({ "entity_type": "topics", "entity_name": "t", "configs": { "retention.ms": null } })
    );
    assert_eq!(
        terminal.ok("configs --describe --entity-type topics"),
        "Dynamic configs for topic t are:\n  cleanup.policy=compact,delete sensitive=false \
         synonyms={DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete}\n"
    );
    let all = terminal.ok("configs --describe --all --topic t");
    assert!(
        all.starts_with("All configs for topic t are:\n") && all.contains("  retention.ms=604800000 "),
        "{all}"
    );
}

#[test]
fn a_file_of_settings_saved_on_windows_is_applied() {
    let terminal = Terminal::new();
    terminal.create("t", 1);
    terminal.save(
        "t.properties",
        "\u{feff}retention.ms = 5 \r\n\r\n# Both\r\ncleanup.policy: compact,delete\r\n",
    );
    terminal.ok("configs --alter --topic t --add-config-file t.properties");
    assert_eq!(settings(&terminal, "--topic t"), ["cleanup.policy=compact,delete", "retention.ms=5"]);
}

#[test]
fn a_broker_and_the_default_of_all_brokers_are_set_apart() {
    let terminal = Terminal::new();
    terminal.ok("configs --alter --broker 1 --add-config log.retention.ms=7000000");
    assert_eq!(
        terminal
            .ok("configs --alter --entity-type brokers --entity-default --add-config log.retention.bytes=9"),
        "Completed updating default config for brokers in the cluster.\n"
    );
    assert_eq!(settings(&terminal, "--broker 1"), ["log.retention.ms=7000000"]);
    assert!(settings(&terminal, "--broker-defaults").contains(&"log.retention.bytes=9".to_owned()));
}

#[test]
fn refusals_name_their_cause_and_change_nothing() {
    let terminal = Terminal::new();
    terminal.create("t", 1);
    for (flags, status, message) in [
        ("--alter --topic t --add-config segment.ms=5,retention.ms=soon", 1, "retention.ms"),
        ("--alter --topic t --add-config retention.mss=5", 1, "retention.mss"),
        ("--alter --topic t --add-config cleanup.policy=compact,delete", 1, "brackets"),
        ("--alter --topic t --add-config retention.ms=5 --delete-config retention.ms", 1, "both"),
        ("--alter --topic t --add-config-file absent", 1, "absent"),
        ("--alter --topic u --add-config retention.ms=5", 1, "does not exist"),
        ("--alter --entity-type topics --add-config retention.ms=5", 1, "--entity-name"),
        ("--alter --topic t", 2, "--add-config"),
        ("--describe --topic u", 1, "does not exist"),
        ("--describe --broker 7", 1, "no live broker has the id 7"),
        ("--describe --broker one", 1, "numeric id"),
    ] {
        terminal.run(&format!("configs {flags}")).fails(status, message);
    }
    assert_eq!(settings(&terminal, "--topic t"), [""; 0]);
}
