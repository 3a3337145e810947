//! Sends a fetch response: framing and copied records with `writev`, file ranges with `sendfile`.
//! Under TLS the stream reads and encrypts them.

use std::io::{self, IoSlice};

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use millrace_log::Slice;
use millrace_log::disk::Disk;
use millrace_runtime::{File, RingDisk};
use millrace_wire::ErrorCode;
use millrace_wire::fetch::{Framing, TopicResponse, encode_response};
use millrace_wire::throttle::with_throttle;

use super::lease::Lease;
use crate::stream::Stream;

#[derive(Default)]
pub struct Response {
    pub error: Option<ErrorCode>,
    pub session_id: i32,
    pub throttle_ms: i32,
    pub topics: Vec<TopicResponse>,
    /// For each partition that has records, in order.
    pub records: Vec<Slice<File>>,
    pub lease: Option<Lease>,
}

impl Response {
    /// About the size of all but the records.
    pub fn framing_bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 48;
        self.topics.iter().map(|topic| (1 + topic.partitions.len()) * ENTRY_BYTES).sum()
    }

    pub fn records_bytes(&self) -> usize {
        self.records.iter().map(|records| records.len() as usize).sum()
    }

    fn framing(&self, correlation_id: i32, version: i16) -> Framing {
        let Framing { bytes, gaps } =
            encode_response(correlation_id, version, self.error, self.session_id, &self.topics);
        Framing { bytes: with_throttle(bytes, ApiKey::Fetch, version, self.throttle_ms), gaps }
    }

    /// The whole response in memory, for a reader inside the process.
    pub async fn into_frame(self, correlation_id: i32, version: i16) -> io::Result<Bytes> {
        let framing = self.framing(correlation_id, version);
        let mut frame = Vec::with_capacity(framing.bytes.len() + self.records_bytes());
        let mut framed = 0;
        for (&gap, records) in framing.gaps.iter().zip(&self.records) {
            frame.extend_from_slice(&framing.bytes[framed..gap]);
            framed = gap;
            let bytes = match records {
                Slice::Empty => Bytes::new(),
                Slice::Memory(bytes) => bytes.clone(),
                Slice::File { file, position, len } => {
                    RingDisk.read_at(file, *position, *len as usize).await?
                }
            };
            if bytes.len() != records.len() as usize {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a segment has shrunk"));
            }
            frame.extend_from_slice(&bytes);
        }
        frame.extend_from_slice(&framing.bytes[framed..]);
        Ok(frame.into())
    }

    pub async fn send(self, correlation_id: i32, version: i16, socket: &Stream) -> io::Result<()> {
        let framing = self.framing(correlation_id, version);
        drop(self.topics);
        // Without it, the end of each range would leave as a short packet.
        let corked = self.records.iter().any(|records| matches!(records, Slice::File { .. }));
        if corked {
            socket.cork(true)?;
        }
        let mut parts = Vec::new();
        let mut framed = 0;
        for (&gap, records) in framing.gaps.iter().zip(&self.records) {
            parts.push(IoSlice::new(&framing.bytes[framed..gap]));
            framed = gap;
            match records {
                Slice::Empty => {}
                Slice::Memory(bytes) => parts.push(IoSlice::new(bytes)),
                Slice::File { file, position, len } => {
                    socket.send(&mut parts, true).await?;
                    parts.clear();
                    socket.send_file(file, *position, *len as usize).await?;
                }
            }
        }
        parts.push(IoSlice::new(&framing.bytes[framed..]));
        socket.send(&mut parts, false).await?;
        if corked {
            socket.cork(false)?;
        }
        Ok(())
    }
}
