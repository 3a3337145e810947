//! Where the listener is, and what it does with requests that are too much.

use std::io::{Read, Write};
use std::net::TcpListener;

use millrace_tests::http::{self, Reply};
use millrace_tests::{Broker, wait_for};

use super::with_http;

#[test]
fn a_default_port_that_is_taken_draws_a_warning() {
    let (broker, _holder) = wait_for("a start while the port is held", || {
        // Whoever else holds it may let go at any time.
        let holder = TcpListener::bind("127.0.0.1:9644");
        let broker = Broker::setup().unset("http.listener").start();
        (holder.is_ok() || !broker.log().contains("HTTP is at")).then_some((broker, holder))
    });
    let log = broker.log();
    assert!(
        log.lines().any(|line| line.contains("WARN") && line.contains("port 9644 is already in use")),
        "{log}"
    );
    broker.client().ping();
}

#[test]
fn an_address_that_was_asked_for_must_work() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    for (address, reason) in [
        (taken.as_str(), "choose another port in http.listener"),
        ("9644", "this is not HOST:PORT"),
        ("127.0.0.1:70000", "this is not HOST:PORT"),
        ("ftp://127.0.0.1:0", "this is not HOST:PORT"),
        ("https://127.0.0.1:0", "ssl.keystore"),
    ] {
        let mut broker = Broker::setup().set("http.listener", address).stopped();
        let log = broker.refusal().log;
        assert!(log.contains(reason), "{log}");
        assert!(!broker.data_dir().exists());
    }
}

#[test]
fn an_empty_setting_turns_it_off_and_a_url_is_understood() {
    let off = Broker::setup().unset("http.listener").file("http.listener = \r\n").start();
    assert!(!off.log().contains("HTTP") && !off.log().contains("9644"));
    let on = Broker::setup().set("http.listener", " HTTP://localhost:0/ ").start();
    for path in ["/healthz", "/readyz"] {
        let reply = http::get(&on.http_address(), path);
        assert_eq!((reply.status, reply.body.as_str()), (200, "ok\n"));
    }
    assert_eq!(http::send(&on.http_address(), http::head("POST", "/metrics", "")).status, 405);
}

#[test]
fn oversized_and_malformed_requests_are_refused() {
    let broker = with_http().start();
    let address = broker.http_address();
    let post = |headers: &str, body: &str| http::head("POST", "/metrics", headers) + body;
    let chunk = format!("100000\r\n{}\r\n", "x".repeat(1 << 20));
    for (request, status) in [
        (http::head("GET", "/healthz", &format!("Cookie: {}\r\n", "x".repeat(70_000))), 431),
        (http::head("GET", "/healthz", &"A: b\r\n".repeat(200)), 431),
        (post("Content-Length: 2097153\r\n", ""), 413),
        (post("Transfer-Encoding: chunked\r\n", &(chunk.repeat(2) + "1\r\nx\r\n")), 413),
        (post("Transfer-Encoding: chunked\r\n", "zz\r\n"), 400),
        ("\0\0\0\x0a\0\x12\0\0\0\0\0\x01\0\0".to_owned(), 400),
    ] {
        assert_eq!(http::send(&address, &request).status, status, "{:?}", &request[..request.len().min(90)]);
    }
    assert_eq!(http::get(&address, "/healthz").status, 200);
}

#[test]
fn silent_connections_give_way_to_a_health_check() {
    let broker = with_http().ulimit("-n 1024").start();
    let address = broker.http_address();
    let mut silent: Vec<_> = (0..100).map(|_| http::connect(&address)).collect();
    assert_eq!(http::get(&address, "/healthz").status, 200);
    let open = std::fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().count();
    assert!(open < 70, "{open} descriptors");
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    silent[99].write_all(http::head("GET", "/healthz", "").as_bytes()).unwrap();
    assert_eq!(Reply::read(&silent[99]).status, 200);
}
