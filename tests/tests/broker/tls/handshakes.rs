use std::io::{Read, Write};

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_tests::certificates::Authority;
use millrace_tests::configs::BROKER;
use millrace_tests::{Broker, Client};

use super::{secured, try_served};

#[test]
fn a_client_certificate_is_demanded_or_only_checked() {
    let (authority, other) = (Authority::new(), Authority::new());
    let stranger = [other.client("mallory").settings(), authority.settings()].concat();
    for (demand, takes_none) in [("required", false), ("requested", true)] {
        let broker = secured(&authority).set("listener.name.SSL.ssl.client.auth", demand).start();
        for version in ["TLSv1.2", "TLSv1.3"] {
            let is_served = |mut settings: Vec<_>| {
                settings.push(("ssl.enabled.protocols".into(), version.into()));
                try_served(&broker, &settings).is_ok()
            };
            assert!(is_served(authority.client("alice").settings()));
            assert_eq!(is_served(authority.settings()), takes_none);
            assert!(!is_served(stranger.clone()));
        }
        broker.wait_for_log("its certificate is not signed by an authority in the trust store");
    }
}

#[test]
fn a_subject_that_no_rule_matches_is_refused() {
    let authority = Authority::new();
    let rules = "RULE:^CN=app-(.*)$/$1/";
    let broker = secured(&authority)
        .set("ssl.client.auth", "required")
        .set("ssl.principal.mapping.rules", rules)
        .start();
    try_served(&broker, &authority.client("app-billing").settings()).unwrap();
    assert!(try_served(&broker, &authority.client("bill\ning").settings()).is_err());
    broker.wait_for_log(r#"none of ssl.principal.mapping.rules matches its certificate, for "CN=bill\ning""#);
}

#[test]
fn what_is_no_handshake_is_closed_with_the_reason() {
    let authority = Authority::new();
    let broker = secured(&authority).start();
    let mut plain = broker.client();
    plain.send(&ApiVersionsRequest::default(), 0);
    plain.expect_closed();
    broker.wait_for_log("it speaks plain text, and this listener has TLS");

    let endless = [&[0x16, 3, 1, 0x40, 0][..], &[1, 0xff, 0xff, 0xff], &[0; 0x3ffc]].concat();
    for (bytes, reason) in
        [(&b"GET / HTTP/1.1\r\n\r\n"[..], "it speaks HTTP"), (&endless, "TLS handshake failed")]
    {
        let mut client = broker.client();
        client.write_all(bytes).unwrap();
        let _ = client.stream().read_to_end(&mut Vec::new());
        broker.wait_for_log(reason);
    }

    let mut client = try_served(&broker, &authority.settings()).unwrap();
    client.stream().write_all(&[&[0x17, 3, 3, 0, 32][..], &[0; 32]].concat()).unwrap();
    broker.wait_for_log("TLS failed: cannot decrypt");
    assert!(try_served(&broker, &Authority::new().settings()).is_err());
    broker.wait_for_log("it refused this side's certificate");
    try_served(&broker, &authority.settings()).unwrap();
}

#[test]
fn a_handshake_has_a_deadline() {
    let authority = Authority::new();
    let broker = secured(&authority).set("socket.request.read.timeout.ms", 50).start();
    broker.client().expect_closed();
    broker.wait_for_log("the TLS handshake failed: it took longer than socket.request.read.timeout.ms");
}

#[test]
fn each_listener_has_its_own_settings_and_shows_no_secret() {
    let (authority, other) = (Authority::new(), Authority::new());
    let own = authority.server("inline");
    let broker = Broker::setup()
        .set("listeners", "OUT.SIDE://127.0.0.1:0,PLAINTEXT://127.0.0.1:0")
        .set("listener.security.protocol.map", "OUT.SIDE:SSL,PLAINTEXT:PLAINTEXT")
        .set("ssl.keystore.key", other.server("general").key_pem)
        .set("ssl.enabled.protocols", "TLSv1.3")
        .set("listener.name.out.side.ssl.enabled.protocols", "TLSv1.2")
        .set("listener.name.out.side.ssl.keystore.key", &own.key_pem)
        .set("listener.name.out.side.ssl.keystore.certificate.chain", &own.certificate_pem)
        .set("listener.name.inside.ssl.key.password", "\"hunter2 #")
        .start();
    let mut client = Client::connect_tls(broker.address(), &authority.settings());
    assert_eq!(client.tls().protocol_version(), Some(rustls::ProtocolVersion::TLSv1_2));
    let versions = client.config((BROKER, "1"), "listener.name.out.side.ssl.enabled.protocols");
    let values = Vec::from_iter(versions.synonyms.iter().map(|it| it.value.as_deref().unwrap()));
    assert_eq!(values, ["TLSv1.2", "TLSv1.3", "TLSv1.2,TLSv1.3"]);
    assert!(client.config((BROKER, "1"), "listener.name.out.side.ssl.keystore.key").is_sensitive);
    let shown = format!("{:?}{}", client.configs((BROKER, "1")), broker.log());
    assert!(!shown.contains("PRIVATE KEY") && !shown.contains("hunter2"));
    assert!(shown.contains("listener.name.inside.ssl.key.password: no listener has this name"));
}

#[test]
fn a_store_that_does_not_open_stops_the_start() {
    let authority = Authority::new();
    for (key, value, reason) in [
        ("ssl.keystore.location", "", "ssl.keystore.location: TLS needs a key and a certificate"),
        (
            "listener.name.ssl.ssl.keystore.location",
            "gone.p12",
            "listener.name.ssl.ssl.keystore.location: \"gone.p12\"",
        ),
        ("ssl.keystore.location", ".", "not a regular file"),
        ("ssl.principal.mapping.rules", "RULE:(/x/", "unclosed group"),
    ] {
        let log = secured(&authority).set(key, value).refusal().log;
        assert!(log.lines().count() == 1 && log.contains(reason), "{log}");
    }
}
