//! SASL's settings, as users write them.

use millrace_security::sasl::Mechanism;
use millrace_tests::sasl::plain_jaas;
use millrace_tests::{Broker, Client, wait_for};

const JAAS: &str = "listener.name.sasl_plaintext.plain.sasl.jaas.config";

#[test]
fn a_file_from_windows_with_kafkas_layout_works() {
    let file = format!(
        "\u{feff}sasl.enabled.mechanisms = PLAIN ,\r\n\r\n\
         {JAAS}=org.apache.kafka.common.security.plain.PlainLoginModule required \\\r\n\
         \x20   username=\"admin\" \\\r\n\
         \x20   password=\"unused\" \\\r\n\
         \x20   user_alice=\"with #, ; and =\";  \r\n"
    );
    let broker = Broker::setup().set("listeners", "SASL_PLAINTEXT://127.0.0.1:0").file(file).start();
    let error = |user, password| broker.client().log_in(Mechanism::Plain, user, password).unwrap().error_code;
    assert_eq!(error("alice", "with #, ; and ="), 0);
    assert_ne!(error("admin", "unused"), 0);
}

#[test]
fn each_listener_has_its_own_users_and_limit() {
    let broker = Broker::setup()
        .set("listeners", "A://127.0.0.1:0,B://127.0.0.1:0")
        .set("listener.security.protocol.map", "A:SASL_PLAINTEXT,B:SASL_PLAINTEXT")
        .set("sasl.enabled.mechanisms", "PLAIN")
        .set("listener.name.a.plain.sasl.jaas.config", plain_jaas(&["alice"]))
        .set("listener.name.b.plain.sasl.jaas.config", plain_jaas(&["bob"]))
        .set("listener.name.b.max.connections", 1)
        .start();
    let b = wait_for("the second listener", || broker.addresses().get(1).cloned());
    let _bob = Client::connect(&b).logged_in_as("bob");
    Client::connect(&b).expect_closed();
    broker.wait_for_log("Raise listener.name.b.max.connections");
    let _alice = broker.client_as("alice");
    assert_ne!(broker.client().log_in(Mechanism::Plain, "bob", "bob-s3cret").unwrap().error_code, 0);
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    let jaas = plain_jaas(&["alice"]);
    for (key, value, reason) in [
        ("sasl.enabled.mechanisms", "GSSAPI", "no Kerberos"),
        ("sasl.enabled.mechanisms", "PLAIN,OAUTHBEARER", "no OAuth"),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-1", "use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"),
        ("sasl.enabled.mechanisms", "", "names no mechanism"),
        ("sasl.kerberos.service.name", "kafka", "no Kerberos"),
        ("sasl.oauthbearer.expected.issuer", "someone", "no OAuth"),
        ("delegation.token.secret.key", "x", "no delegation tokens"),
        ("sasl.server.callback.handler.class", "org.example.Handler", "Java plug-ins"),
        ("sasl.jaas.config", &jaas, "for a listener and a mechanism"),
        (JAAS, "", "PLAIN has no users on SASL_PLAINTEXT"),
        (JAAS, jaas.trim_end_matches(';'), "must end with `;`"),
    ] {
        let log = Broker::setup().plain_users(&["alice"]).set(key, value).refusal().log;
        assert!(log.contains(key) && log.contains(reason), "{key}={value}: {log}");
    }
}

#[test]
fn mechanisms_without_a_sasl_listener_get_a_warning() {
    let broker = Broker::setup().set("sasl.enabled.mechanisms", "SCRAM-SHA-512").start();
    broker.wait_for_log("no listener asks for a login");
}
