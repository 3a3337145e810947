//! Who is at the other end of a connection.

use std::net::SocketAddr;

use millrace_security::Principal;

#[derive(Clone, Debug)]
pub struct Caller {
    pub principal: Principal,
    pub peer: SocketAddr,
}
