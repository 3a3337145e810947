//! The listener with TLS.

use millrace_tests::certificates::{Authority, Settings};
use millrace_tests::http::get_securely;
use millrace_tests::{Setup, wait_until};

use super::with_http;

fn with_https(settings: Settings) -> Setup {
    settings
        .iter()
        .fold(with_http(), |setup, (key, value)| setup.set(key, value))
        .set("http.listener", "https://127.0.0.1:0")
}

#[test]
fn https_takes_a_renewed_certificate_without_a_restart() {
    let (old, new) = (Authority::new(), Authority::new());
    let identity = old.server("node");
    let broker = with_https(identity.settings()).start();
    let address = broker.http_address();
    assert!(broker.log().contains(&format!("HTTP is at https://{address}")));
    let scrape = |trusted: &Authority| get_securely(&address, &trusted.settings(), "/metrics", "");
    assert!(scrape(&old).unwrap().body.contains("millrace_in_bytes_total 0"));
    assert!(scrape(&new).is_err());
    std::fs::copy(new.server("node").path, &identity.path).unwrap();
    wait_until("the new certificate", || scrape(&new).is_ok());
}

#[test]
fn https_has_settings_of_its_own_and_can_require_a_certificate() {
    let authority = Authority::new();
    let own = authority.server("node").settings().into_iter();
    let setup = with_https(own.map(|(key, value)| (format!("listener.name.http.{key}"), value)).collect());
    let broker = setup.set("listener.name.http.ssl.client.auth", "required").start();
    let check = |settings: Settings| {
        get_securely(&broker.http_address(), &settings, "/healthz", "").map(|it| it.status)
    };
    assert_eq!(check(authority.client("prometheus").settings()).unwrap(), 200);
    assert!(check(authority.settings()).is_err());
}

#[test]
fn https_shares_its_name_with_no_kafka_listener() {
    let setup = with_https(Authority::new().server("node").settings())
        .set("listeners", "HTTP://127.0.0.1:0")
        .set("listener.security.protocol.map", "HTTP:PLAINTEXT");
    assert!(setup.refusal().log.contains("rename that entry of listeners"));
}
