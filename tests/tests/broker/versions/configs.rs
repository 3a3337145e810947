//! The APIs that read and change settings.

use millrace_tests::configs::{self, SET, TOPIC};
use millrace_tests::{Broker, Client, text};

pub fn describe(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 1, &[("retention.ms", "5000")]);
    let request = configs::describe((TOPIC, &topic.name))
        .with_include_synonyms(true)
        .with_include_documentation(version >= 3);
    let result = client.call(&request, version).results.remove(0);
    let entry = result.configs.iter().find(|entry| entry.name.as_str() == "retention.ms").unwrap();
    assert_eq!((&entry.value, entry.config_source, entry.synonyms.len()), (&Some(text("5000")), 1, 1));
    if version >= 3 {
        assert_eq!(entry.config_type, 5);
        assert!(entry.documentation.as_ref().unwrap().contains("deleted"));
    }
}

pub fn replace(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 1, &[]);
    let request = configs::replace((TOPIC, &topic.name), &[("retention.ms", "5000")]);
    assert_eq!(client.call(&request, version).responses[0].error_code, 0);
    assert_eq!(client.config_value((TOPIC, &topic.name), "retention.ms"), "5000");
}

pub fn edit(_: &Broker, client: &mut Client, version: i16) {
    let topic = client.create_topic(&format!("v{version}"), 1, &[]);
    let request = configs::edit((TOPIC, &topic.name), &[(SET, "retention.ms", "5000")]);
    assert_eq!(client.call(&request, version).responses[0].error_code, 0);
    assert_eq!(client.config_value((TOPIC, &topic.name), "retention.ms"), "5000");
}
