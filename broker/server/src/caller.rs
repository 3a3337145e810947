//! Who is at the other end of a connection.

use std::net::SocketAddr;
use std::sync::Arc;

use millrace_security::Principal;

#[derive(Clone, Debug)]
pub struct Caller {
    pub principal: Principal,
    pub peer: SocketAddr,
    /// The name of the listener that accepted the connection.
    pub listener: Arc<str>,
}
