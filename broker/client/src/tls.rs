//! TLS over a socket that the caller owns, blocking or not.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use millrace_security::tls::server_name;
use rustls::{ClientConfig, ClientConnection};

/// Of ciphertext, each way. Left to itself, rustls would read 4 KiB with each system call.
const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Tls {
    session: ClientConnection,
    received: Vec<u8>,
    undecrypted: Range<usize>,
    /// The latest [`Self::read`] left nothing here or in the socket.
    pub is_drained: bool,
}

impl Tls {
    /// The handshake runs within the first reads and writes.
    pub fn to(address: &str, config: &Arc<ClientConfig>) -> io::Result<Box<Self>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let mut session =
            ClientConnection::new(config.clone(), server_name(host)?).map_err(io::Error::other)?;
        session.set_buffer_limit(Some(BUFFER_BYTES));
        Ok(Box::new(Self { session, received: vec![0; BUFFER_BYTES], undecrypted: 0..0, is_drained: false }))
    }

    pub fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    /// Takes as many bytes as its buffer has room for. [`Self::send`] must follow.
    pub fn encrypt(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.session.writer().write_vectored(slices)
    }

    pub fn send(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.session.wants_write() {
            match self.session.write_tls(socket) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// As a socket's `read`. It turns to the socket only while it has nothing to give.
    pub fn read(&mut self, socket: &mut (impl Read + Write), room: &mut [u8]) -> io::Result<usize> {
        let (mut count, mut was_short) = (0, false);
        self.is_drained = false;
        while count < room.len() {
            match self.session.reader().read(&mut room[count..]) {
                Ok(0) => break,
                Ok(more) => count += more,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if !self.undecrypted.is_empty() => self.decrypt(socket)?,
                Err(_) if count > 0 => {
                    self.is_drained = was_short;
                    break;
                }
                Err(_) => {
                    // If the broker has hung up, the alert that says why is still there to be read.
                    let may_read = [ErrorKind::WouldBlock, ErrorKind::BrokenPipe, ErrorKind::ConnectionReset];
                    self.send(socket)
                        .err()
                        .filter(|it| !may_read.contains(&it.kind()))
                        .map_or(Ok(()), Err)?;
                    self.undecrypted = 0..socket.read(&mut self.received)?;
                    was_short = self.undecrypted.end < self.received.len();
                    if self.undecrypted.is_empty() {
                        break;
                    }
                }
            }
        }
        Ok(count)
    }

    fn decrypt(&mut self, socket: &mut impl Write) -> io::Result<()> {
        self.undecrypted.start += self.session.read_tls(&mut &self.received[self.undecrypted.clone()])?;
        self.session.process_new_packets().map(drop).map_err(|error| {
            // The alert tells the broker's log why.
            let _ = self.send(socket);
            io::Error::new(ErrorKind::InvalidData, error)
        })
    }
}
