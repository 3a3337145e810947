//! Requests that a browser makes for another site.

use millrace_tests::http;

use super::with_http;

#[test]
fn another_sites_page_can_neither_read_nor_produce() {
    let broker = with_http().start();
    broker.client().create_topic("t", 1, &[]);
    for header in [
        "Origin: http://other.example",
        "Origin: http://localhost:1",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        let api = broker.api().with_header(header);
        for (method, path) in [
            ("POST", "topics/t/records"),
            ("GET", "topics"),
            ("OPTIONS", "topics"),
            ("GET", "/"),
            ("GET", "/metrics"),
        ] {
            let reply = api.send(method, path, "");
            assert!(!reply.head.contains("access-control"));
            reply.assert_refused(403, "CROSS_SITE_REQUEST");
        }
    }
    assert_eq!(
        broker.api().with_header("Origin: http://localhost").post("topics/t/records", "own")["offset"],
        0
    );

    let link = broker.api().with_header("Sec-Fetch-Site: cross-site").with_header("Sec-Fetch-Dest: document");
    let page = link.ask("/");
    assert_eq!(page.status, 200);
    assert!(page.head.contains("default-src 'none'") && page.head.contains("frame-ancestors 'none'"));
    link.ask("topics").assert_refused(403, "CROSS_SITE_REQUEST");
}

#[test]
fn a_name_that_merely_points_here_is_refused() {
    let broker = with_http().set("http.allowed.hosts", "Console.Example, proxy.example").start();
    let status = |path: &str, host: &str, agent: &str| {
        let head = http::head("GET", path, &format!("User-Agent: {agent}\r\n")).replace("localhost", host);
        http::send(&broker.http_address(), head).status
    };
    for path in ["/", "/api/v1/topics", "/metrics"] {
        for host in ["localhost:9644", "127.0.0.1", "[::1]:80", "console.example.", "PROXY.example:443"] {
            assert_eq!(status(path, host, "Mozilla/5.0"), 200, "{path} at {host}");
        }
        for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example:9644"] {
            assert_eq!(status(path, host, "Mozilla/5.0"), 403, "{path} at {host}");
        }
    }
    assert_eq!(status("/metrics", "other.example", "Prometheus/2.42.0"), 200);
}
