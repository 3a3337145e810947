//! Sends a fetch response: framing and copied records with `writev`, file ranges with `sendfile`.
//! Under TLS the stream reads and encrypts them.

use std::io::{self, IoSlice};

use millrace_log::Slice;
use millrace_runtime::File;
use millrace_wire::ErrorCode;
use millrace_wire::fetch::{TopicResponse, encode_response};

use super::lease::Lease;
use crate::stream::Stream;

#[derive(Default)]
pub struct Response {
    pub error: Option<ErrorCode>,
    pub session_id: i32,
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

    pub async fn send(self, correlation_id: i32, version: i16, socket: &Stream) -> io::Result<()> {
        let framing = encode_response(correlation_id, version, self.error, self.session_id, &self.topics);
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
