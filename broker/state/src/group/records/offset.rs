//! Kafka's `OffsetCommitValue`.

use millrace_wire::TopicId;

use super::Value;
use super::codec::{Decoded, Reader, Writer};
use crate::group::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct CommittedOffset {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Name,
    pub commit_time_ms: i64,
    /// Old clients choose their own retention. Such a commit has neither a leader epoch nor a topic id.
    pub expire_time_ms: Option<i64>,
    pub topic_id: Option<TopicId>,
}

impl Value for CommittedOffset {
    fn encode(&self) -> Writer {
        if let Some(expire_time_ms) = self.expire_time_ms {
            let mut out = Writer::plain(1);
            out.i64(self.offset);
            out.string(&self.metadata);
            out.i64(self.commit_time_ms);
            out.i64(expire_time_ms);
            return out;
        }
        let mut out = Writer::flexible(4);
        out.i64(self.offset);
        out.i32(self.leader_epoch);
        out.string(&self.metadata);
        out.i64(self.commit_time_ms);
        match self.topic_id {
            Some(id) => out.end_struct_with(|out| out.topic_id(id)),
            None => out.end_struct(),
        }
        out
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        let version = reader.version(4, 4)?;
        Ok(Self {
            offset: reader.i64()?,
            leader_epoch: if version >= 3 { reader.i32()? } else { -1 },
            metadata: reader.string()?,
            commit_time_ms: reader.i64()?,
            expire_time_ms: if version == 1 { Some(reader.i64()?).filter(|&time| time != -1) } else { None },
            topic_id: reader.end_struct()?.map(|mut field| field.topic_id()).transpose()?,
        })
    }
}
