//! TLS records on a shard, after the handshake. An idle connection holds no buffer of its own here.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, IoSlice, Write};

use bytes::BytesMut;
use millrace_log::disk::Disk;
use millrace_runtime::{self as runtime, File, RingDisk, Socket};
use millrace_security::tls;
use rustls::Connection;

/// What is encrypted for one system call, and so what a client that does not read can hold.
const BATCH_BYTES: usize = 128 << 10;
const MAX_PARTS_PER_WRITE: usize = 256;
/// A whole record, with room for its header and tag.
const RECORD_BYTES: usize = 17 << 10;
const MAX_READ_BYTES: usize = 128 << 10;

thread_local! {
    static CIPHERTEXT: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(MAX_READ_BYTES));
}

pub struct Session {
    connection: RefCell<Connection>,
    /// Received, and not yet given to rustls: under two records.
    backlog: Cell<Vec<u8>>,
    /// Whether reading can go on without the socket.
    has_unread: Cell<bool>,
    /// Encrypted since the last flush.
    batched_bytes: Cell<usize>,
}

struct Outlet<'a> {
    socket: &'a Socket,
    more: bool,
}

impl Write for Outlet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.try_send(parts, self.more)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether the socket has taken all that rustls has to send.
pub fn write_pending(socket: &Socket, connection: &mut Connection, more: bool) -> io::Result<bool> {
    while connection.wants_write() {
        match connection.write_tls(&mut Outlet { socket, more }) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            written => drop(written?),
        }
    }
    Ok(true)
}

/// Where decrypted bytes go.
struct Target<'a> {
    buffer: &'a mut BytesMut,
    room: usize,
    has_ended: bool,
}

impl Target<'_> {
    /// Decrypts `ciphertext` until it is used up, or there is no room. Says whether rustls has more to give.
    fn fill(&mut self, connection: &mut Connection, ciphertext: &mut &[u8]) -> io::Result<bool> {
        loop {
            let mut reader = connection.reader();
            match reader.fill_buf() {
                Ok([]) => {
                    self.has_ended = true;
                    return Ok(true);
                }
                Ok(_) if self.room == 0 => return Ok(true),
                Ok(plain) => {
                    let count = plain.len().min(self.room);
                    self.buffer.extend_from_slice(&plain[..count]);
                    self.room -= count;
                    reader.consume(count);
                }
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) if self.room == 0 || ciphertext.is_empty() => return Ok(!ciphertext.is_empty()),
                Err(_) => {
                    connection.read_tls(ciphertext)?;
                    let failed = |error| io::Error::other(format!("TLS failed: {}", tls::explain(&error)));
                    connection.process_new_packets().map_err(failed)?;
                }
            }
        }
    }
}

impl Session {
    pub fn new(mut connection: Connection, backlog: Vec<u8>) -> Box<Self> {
        connection.set_buffer_limit(None);
        Box::new(Self {
            connection: RefCell::new(connection),
            backlog: Cell::new(backlog),
            has_unread: Cell::new(true),
            batched_bytes: Cell::new(0),
        })
    }

    pub fn has_unread(&self) -> bool {
        self.has_unread.get()
    }

    /// Reads the socket once at most.
    pub fn try_receive(
        &self,
        socket: &Socket,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> io::Result<Option<usize>> {
        let connection = &mut *self.connection.borrow_mut();
        let wanted = limit.min(buffer.capacity() - buffer.len());
        assert!(wanted > 0, "an empty read would look like the end of the stream");
        let mut target = Target { buffer, room: wanted, has_ended: false };
        let mut decrypt = |target: &mut Target, mut ciphertext: &[u8]| {
            self.has_unread.set(target.fill(connection, &mut ciphertext)?);
            self.backlog.set(ciphertext.to_vec());
            io::Result::Ok(())
        };
        decrypt(&mut target, &self.backlog.take())?;
        if target.room > 0 && !target.has_ended {
            CIPHERTEXT.with_borrow_mut(|ciphertext| {
                ciphertext.clear();
                // Frames have lengths, so an end without close_notify can't pass for a whole one.
                target.has_ended = socket.try_receive(ciphertext, target.room.max(RECORD_BYTES))? == Some(0);
                decrypt(&mut target, ciphertext)
            })?;
        }
        let count = wanted - target.room;
        Ok((count > 0 || target.has_ended).then_some(count))
    }

    pub async fn send(&self, socket: &Socket, mut parts: &mut [IoSlice<'_>], more: bool) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let room = self.make_room(socket).await?;
            let taken = self.encrypt(parts, room)?;
            IoSlice::advance_slices(&mut parts, taken);
        }
        if more { Ok(()) } else { self.flush(socket, false).await }
    }

    pub async fn send_file(
        &self,
        socket: &Socket,
        file: &File,
        mut position: u64,
        len: usize,
    ) -> io::Result<()> {
        let end = position + len as u64;
        while position < end {
            let step = self.make_room(socket).await?.min((end - position) as usize);
            let bytes = RingDisk.read_at(file, position, step).await?;
            if bytes.is_empty() {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a segment has shrunk"));
            }
            position += self.encrypt(&[IoSlice::new(&bytes)], step)? as u64;
        }
        Ok(())
    }

    /// Gives what the batch has room for. Its caller adds something, which pushes out what is held back here.
    async fn make_room(&self, socket: &Socket) -> io::Result<usize> {
        if self.batched_bytes.get() >= BATCH_BYTES {
            self.flush(socket, true).await?;
            runtime::give_way().await;
        }
        Ok(BATCH_BYTES - self.batched_bytes.get())
    }

    /// Takes up to `room` bytes. Small parts share a record.
    fn encrypt(&self, parts: &[IoSlice<'_>], mut room: usize) -> io::Result<usize> {
        let fitting = parts.iter().take(MAX_PARTS_PER_WRITE).map(|part| {
            let count = part.len().min(room);
            room -= count;
            IoSlice::new(&part[..count])
        });
        let fitting: Vec<_> = fitting.filter(|part| !part.is_empty()).collect();
        match self.connection.borrow_mut().writer().write_vectored(&fitting)? {
            0 => Err(io::ErrorKind::WriteZero.into()),
            taken => {
                self.batched_bytes.update(|sum| sum + taken);
                Ok(taken)
            }
        }
    }

    async fn flush(&self, socket: &Socket, more: bool) -> io::Result<()> {
        let try_write = || write_pending(socket, &mut self.connection.borrow_mut(), more);
        while !try_write()? {
            socket.writable().await;
        }
        self.batched_bytes.set(0);
        Ok(())
    }

    /// Tells the peer, if the socket has room.
    pub fn close(&self, socket: &Socket) {
        let connection = &mut *self.connection.borrow_mut();
        connection.send_close_notify();
        let _ = write_pending(socket, connection, false);
    }
}
