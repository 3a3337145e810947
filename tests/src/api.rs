//! A user of the JSON API.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::messages::CreateAclsRequest;
use serde_json::Value;

use crate::http::{self, Reply};
use crate::sasl::password_of;
use crate::{Broker, access};

#[derive(Clone)]
pub struct Api {
    pub address: String,
    headers: String,
}

impl Broker {
    #[track_caller]
    pub fn api(&self) -> Api {
        Api { address: self.http_address(), headers: String::new() }
    }
}

impl Api {
    pub fn with_header(mut self, line: &str) -> Self {
        self.headers += &format!("{line}\r\n");
        self
    }

    pub fn with_login(self, user: &str, password: &str) -> Self {
        self.with_header(&format!("Authorization: Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    /// One of `Setup::plain_users`.
    pub fn as_user(self, user: &str) -> Self {
        self.with_login(user, &password_of(user))
    }

    /// A path that does not start with a slash is under `/api/v1/`.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let (prefix, body) = (if path.starts_with('/') { "" } else { "/api/v1/" }, body.as_ref());
        let headers = format!("{}Content-Length: {}\r\n", self.headers, body.len());
        let head = http::head(method, &format!("{prefix}{path}"), &headers);
        http::send(&self.address, [head.as_bytes(), body].concat())
    }

    #[track_caller]
    pub fn ask(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ask(path).success()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Value {
        self.send("POST", path, body).success()
    }
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|why| panic!("{why}: {self:?}"))
    }

    #[track_caller]
    pub fn success(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()
    }

    /// `words` are in the error's code or message.
    #[track_caller]
    pub fn assert_refused(&self, status: u16, words: &str) {
        let error = &self.json()["error"];
        let says = |field: &str| error[field].as_str().is_some_and(|it| it.contains(words));
        assert!(self.status == status && (says("code") || says("message")), "not {status} {words}: {self:?}");
    }
}

/// One field of each item of a list.
#[track_caller]
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().expect("it is a list").iter().map(|item| item[field].clone()).collect()
}

/// An ACL for `alice`, by Kafka's codes of the operation and the resource type.
pub fn allow_alice(operation: i8, kind: i8, name: &str) -> CreateAclsRequest {
    let mut request = access::allow_reading("User:alice", name);
    let acl = &mut request.creations[0];
    (acl.operation, acl.resource_type) = (operation, kind);
    request
}
