//! A non-blocking stream with its queue of bytes to write and its buffer of bytes read.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::net::sockopt;

use super::NetworkConfig;
use crate::tls::Tls;

/// The kernel's limit for one vectored write.
const MAX_SLICES: usize = 1024;
const FIRST_BUFFER_BYTES: usize = 64 << 10;

pub struct Socket {
    stream: TcpStream,
    pub tls: Option<Box<Tls>>,
    /// Readiness is edge-triggered, so it is remembered until a call comes up short.
    pub readable: bool,
    pub writable: bool,
    hung_up: bool,
    unwritten: VecDeque<Bytes>,
    pub queued_bytes: u64,
    pub written_bytes: u64,
    /// Taken from `unwritten` by TLS, and perhaps still in its buffer.
    encrypted_bytes: u64,
    /// Frames borrow from it. They are dropped before the next read, which then reuses it in place.
    buffer: Arc<Vec<u8>>,
    unread: Range<usize>,
}

struct Frame(Arc<Vec<u8>>, Range<usize>);

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl Socket {
    pub fn connect(
        address: SocketAddr,
        tls: Option<Box<Tls>>,
        registry: &Registry,
        token: Token,
        config: &NetworkConfig,
    ) -> io::Result<Self> {
        let mut stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        if let Some(size) = config.send_buffer_bytes {
            sockopt::set_socket_send_buffer_size(&stream, size)?;
        }
        if let Some(size) = config.receive_buffer_bytes {
            sockopt::set_socket_recv_buffer_size(&stream, size)?;
        }
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            stream,
            tls,
            readable: false,
            writable: false,
            hung_up: false,
            unwritten: VecDeque::new(),
            queued_bytes: 0,
            written_bytes: 0,
            encrypted_bytes: 0,
            buffer: Arc::new(vec![0; FIRST_BUFFER_BYTES]),
            unread: 0..0,
        })
    }

    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub fn queue(&mut self, bytes: Bytes) {
        self.queued_bytes += bytes.len() as u64;
        self.unwritten.push_back(bytes);
    }

    /// Writes as much as the kernel takes.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.tls.is_some() {
            return self.flush_encrypted();
        }
        while self.writable && !self.unwritten.is_empty() {
            let written = match self.stream.write_vectored(&slices_of(&self.unwritten)) {
                Ok(written) => written,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.writable = false;
                    break;
                }
                Err(error) => return Err(error),
            };
            self.written_bytes += written as u64;
            advance(&mut self.unwritten, written);
        }
        Ok(())
    }

    fn flush_encrypted(&mut self) -> io::Result<()> {
        let Some(tls) = self.tls.as_mut().filter(|_| self.writable) else { return Ok(()) };
        loop {
            match tls.send(&mut self.stream) {
                Ok(()) => self.written_bytes += std::mem::take(&mut self.encrypted_bytes),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.writable = false;
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
            if self.unwritten.is_empty() || tls.is_handshaking() {
                return Ok(());
            }
            let taken = tls.encrypt(&slices_of(&self.unwritten))?;
            self.encrypted_bytes += taken as u64;
            advance(&mut self.unwritten, taken);
        }
    }

    /// Reads once, with room for a frame of `frame_bytes`. Returns whether anything came.
    pub fn fill(&mut self, frame_bytes: usize) -> io::Result<bool> {
        let buffer = Arc::make_mut(&mut self.buffer);
        if self.unread.start > 0 {
            buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        // One byte more, so that the read that ends a frame is short and shows that nothing is left.
        if buffer.len() <= frame_bytes {
            let mut larger = vec![0; (frame_bytes + 1).next_power_of_two()];
            larger[self.unread.clone()].copy_from_slice(&buffer[self.unread.clone()]);
            *buffer = larger;
        }
        let room = &mut buffer[self.unread.end..];
        let outcome = match &mut self.tls {
            Some(tls) => tls.read(&mut self.stream, room),
            None => self.stream.read(room),
        };
        match outcome {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                let is_drained = self.tls.as_ref().map_or(count < room.len(), |tls| tls.is_drained);
                self.readable = !is_drained || self.hung_up;
                self.unread.end += count;
                Ok(true)
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(false),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.readable = false;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    /// The length and the correlation id of the next response.
    pub fn frame_start(&self) -> Option<[u8; 8]> {
        self.unread().first_chunk().copied()
    }

    /// The next response without its length prefix, once all of it is here.
    pub fn take_frame(&mut self, length: usize) -> Option<Bytes> {
        let frame = self.unread.start + 4..self.unread.start + 4 + length;
        (frame.end <= self.unread.end).then(|| {
            self.unread.start = frame.end;
            Bytes::from_owner(Frame(self.buffer.clone(), frame))
        })
    }
}

fn slices_of(pieces: &VecDeque<Bytes>) -> Vec<IoSlice<'_>> {
    pieces.iter().take(MAX_SLICES).map(|bytes| IoSlice::new(bytes)).collect()
}

fn advance(pieces: &mut VecDeque<Bytes>, mut count: usize) {
    while let Some(front) = pieces.front_mut() {
        if front.len() > count {
            return front.advance(count);
        }
        count -= front.len();
        pieces.pop_front();
    }
}
