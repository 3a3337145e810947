//! Requests to a node's HTTP listener, and the figures in its `/metrics`.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use millrace_security::tls;
use rustls::{ClientConnection, StreamOwned};

use crate::{Broker, PATIENCE, wait_for};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    /// Reads until the node closes the connection.
    #[track_caller]
    pub fn read(mut stream: impl Read) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).expect("the reply arrives");
        let (head, body) = text.split_once("\r\n\r\n").expect("the reply has a head");
        let status = head.split(' ').nth(1).and_then(|it| it.parse().ok()).expect("the reply has a status");
        Self { status, head: head.to_owned(), body: body.to_owned() }
    }
}

#[track_caller]
pub fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).expect("the HTTP listener accepts");
    stream.set_read_timeout(Some(PATIENCE)).expect("the timeout is set");
    stream
}

/// Each of `headers` ends in CRLF.
pub fn head(method: &str, path: &str, headers: &str) -> String {
    format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n")
}

#[track_caller]
pub fn send(address: &str, request: impl AsRef<[u8]>) -> Reply {
    let mut stream = connect(address);
    stream.write_all(request.as_ref()).expect("the request is sent");
    Reply::read(stream)
}

#[track_caller]
pub fn get(address: &str, path: &str) -> Reply {
    send(address, head("GET", path, ""))
}

/// Over TLS, as a client with these `ssl.*` settings.
pub fn get_securely(
    address: &str,
    settings: &[(String, String)],
    path: &str,
    headers: &str,
) -> io::Result<Reply> {
    let get = |key: &str| settings.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.clone());
    let config = tls::client_config(&get).expect("the settings are valid");
    let session = ClientConnection::new(config, tls::server_name("localhost")?).map_err(io::Error::other)?;
    let (mut stream, mut reply) = (StreamOwned::new(session, connect(address)), Vec::new());
    stream.write_all(head("GET", path, headers).as_bytes())?;
    stream.read_to_end(&mut reply)?;
    Ok(Reply::read(&reply[..]))
}

/// One scrape. A series is named as the page writes it, labels included.
pub struct Metrics(pub String);

impl Metrics {
    pub fn find(&self, series: &str) -> Option<f64> {
        self.0.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn value(&self, series: &str) -> f64 {
        self.find(series).unwrap_or_else(|| panic!("no {series} in:\n{}", self.0))
    }

    /// The values of all series of a metric that has labels.
    pub fn all(&self, name: &str) -> Vec<f64> {
        let labelled = self.0.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{'));
        labelled.filter_map(|rest| rest.rsplit_once(' ')?.1.parse().ok()).collect()
    }
}

impl Broker {
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let reply = get(&self.http_address(), "/metrics");
        assert_eq!(reply.status, 200, "{reply:?}");
        Metrics(reply.body)
    }

    /// The first scrape in which each series has its value. A node serves a page for a while.
    #[track_caller]
    pub fn await_metrics(&self, expected: &[(&str, usize)]) -> Metrics {
        let mut shown = Vec::new();
        wait_for(&format!("the metrics {expected:?}"), || {
            let metrics = self.metrics();
            let found: Vec<_> = expected.iter().map(|(series, _)| metrics.find(series)).collect();
            if found.iter().zip(expected).all(|(&found, &(_, value))| found == Some(value as f64)) {
                return Some(metrics);
            }
            if found != shown {
                println!("so far: {found:?}");
                shown = found;
            }
            None
        })
    }
}
