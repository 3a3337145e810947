//! Non-blocking TCP. The ring says when a socket is ready, and the shard makes the call itself.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;

use bytes::BytesMut;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendAncillaryBuffer, SendFlags, SocketFlags, SocketType};

use crate::executor::{current, give_way};
use crate::faults::is_disk_fault;
use crate::file::File;
use crate::ring::Observer;
use crate::signal::Signal;

/// Keeps one `sendfile` call within a time slice.
const SENDFILE_CHUNK_BYTES: usize = 1 << 20;
const ENDED: i16 = libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR;

#[derive(Default)]
struct Readiness {
    events: Cell<i16>,
    changed: Signal,
}

impl Observer for Readiness {
    fn notice(&self, poll_events: i16) {
        self.events.set(self.events.get() | poll_events);
        self.changed.raise();
    }
}

/// Events on a descriptor. It must be dropped before the descriptor is.
struct Watch {
    readiness: Rc<Readiness>,
    key: usize,
}

impl Watch {
    fn new(fd: RawFd, events: i16) -> Self {
        let readiness = Rc::new(Readiness::default());
        Self { key: current().ring.watch(fd, events, readiness.clone()), readiness }
    }

    async fn any_of(&self, events: i16) {
        self.readiness.changed.until(|| self.readiness.events.get() & events != 0).await;
    }

    fn forget(&self, events: i16) {
        self.readiness.events.set(self.readiness.events.get() & !events);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        current().ring.unwatch(self.key);
    }
}

pub struct Listener {
    watch: Watch,
    listener: TcpListener,
}

impl Listener {
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { watch: Watch::new(listener.as_raw_fd(), libc::POLLIN), listener })
    }

    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            match self.listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.watch.forget(libc::POLLIN);
                    self.watch.any_of(libc::POLLIN).await;
                }
                other => return other,
            }
        }
    }
}

pub struct Socket {
    watch: Watch,
    stream: TcpStream,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Self { watch: Watch::new(stream.as_raw_fd(), libc::POLLIN | libc::POLLRDHUP), stream })
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
        match rustix::net::connect(&socket, &address) {
            Err(Errno::INPROGRESS) => Watch::new(socket.as_raw_fd(), libc::POLLOUT).any_of(!0).await,
            other => other?,
        }
        rustix::net::sockopt::socket_error(&socket)??;
        Self::new(socket.into())
    }

    pub async fn readable(&self) {
        self.watch.any_of(libc::POLLIN | ENDED).await;
    }

    /// Ends once the peer will send no more.
    pub async fn hung_up(&self) {
        self.watch.any_of(ENDED).await;
    }

    /// Appends up to `limit` bytes, within the capacity that `buffer` has. `None`: nothing yet. 0: the end.
    pub fn try_receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<Option<usize>> {
        let spare = buffer.spare_capacity_mut();
        let wanted = limit.min(spare.len());
        assert!(wanted > 0, "an empty read would look like the end of the stream");
        let received = match rustix::io::read(&self.stream, &mut spare[..wanted]) {
            Ok((filled, _)) => Some(filled.len()),
            Err(Errno::AGAIN) => None,
            Err(error) => return Err(error.into()),
        };
        let count = received.unwrap_or(0);
        // SAFETY: the kernel has filled `count` bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + count) };
        // A short read has drained the socket, and whatever comes next brings a new event.
        if count < wanted {
            self.watch.forget(libc::POLLIN);
        }
        Ok(received)
    }

    pub async fn writable(&self) {
        Watch::new(self.stream.as_raw_fd(), libc::POLLOUT).any_of(!0).await;
    }

    /// Sends what the socket has room for, of at most 1024 parts. With none, the error is `WouldBlock`.
    pub fn try_send(&self, parts: &[IoSlice<'_>], more: bool) -> io::Result<usize> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::MORE, more);
        Ok(rustix::net::sendmsg(&self.stream, parts, &mut SendAncillaryBuffer::default(), flags)?)
    }

    /// Sends all of `parts`. With `more`, the kernel holds a partial packet back for what follows.
    pub async fn send(&self, mut parts: &mut [IoSlice<'_>], more: bool) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let count = parts.len().min(libc::UIO_MAXIOV as usize);
            match self.try_send(&parts[..count], more || count < parts.len()) {
                Ok(sent) => IoSlice::advance_slices(&mut parts, sent),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.writable().await,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// While corked, only full packets leave.
    pub fn cork(&self, corked: bool) -> io::Result<()> {
        Ok(rustix::net::sockopt::set_tcp_cork(&self.stream, corked)?)
    }

    /// Sends a range with `sendfile`. Pages that are not cached are first read off the shard.
    pub async fn send_file(&self, file: &File, mut position: u64, len: usize) -> io::Result<()> {
        let end = position + len as u64;
        while position < end {
            let chunk = SENDFILE_CHUNK_BYTES.min((end - position) as usize);
            if !file.is_resident(position, chunk) {
                file.warm(position, chunk).await?;
            }
            match rustix::fs::sendfile(&self.stream, file, Some(&mut position), chunk) {
                Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a segment has shrunk")),
                Ok(_) => give_way().await,
                Err(Errno::AGAIN) => self.writable().await,
                Err(error) => {
                    // A page that failed to load counts as cached. Reading alone tells the disk's fault from the socket's.
                    if is_disk_fault(&error.into()) {
                        file.warm(position, chunk).await?;
                    }
                    return Err(error.into());
                }
            }
        }
        Ok(())
    }
}
