//! Kafka's `GroupMetadataValue`.

use bytes::Bytes;

use super::Value;
use super::codec::{Decoded, Reader, Writer};
use crate::group::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicSnapshot {
    pub protocol_type: Name,
    pub generation: i32,
    pub protocol: Option<Name>,
    /// A group that has members but no leader must rebalance.
    pub leader: Option<Name>,
    pub state_time_ms: Option<i64>,
    pub members: Vec<MemberSnapshot>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberSnapshot {
    pub id: Name,
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

impl Value for ClassicSnapshot {
    fn encode(&self) -> Writer {
        let mut out = Writer::plain(3);
        out.string(&self.protocol_type);
        out.i32(self.generation);
        out.nullable_string(self.protocol.as_deref());
        out.nullable_string(self.leader.as_deref());
        out.i64(self.state_time_ms.unwrap_or(-1));
        out.array(&self.members, |out, member| {
            out.string(&member.id);
            out.nullable_string(member.instance_id.as_deref());
            out.string(&member.client_id);
            out.string(&member.client_host);
            out.i32(member.rebalance_timeout_ms);
            out.i32(member.session_timeout_ms);
            out.bytes(&member.subscription);
            out.bytes(&member.assignment);
        });
        out
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        let version = reader.version(4, 4)?;
        Ok(Self {
            protocol_type: reader.string()?,
            generation: reader.i32()?,
            protocol: reader.nullable_string()?,
            leader: reader.nullable_string()?,
            state_time_ms: if version >= 2 { Some(reader.i64()?).filter(|&time| time != -1) } else { None },
            members: reader.array(|reader| decode_member(reader, version))?,
        })
    }
}

fn decode_member(reader: &mut Reader, version: i16) -> Decoded<MemberSnapshot> {
    let mut member = MemberSnapshot {
        id: reader.string()?,
        instance_id: if version >= 3 { reader.nullable_string()? } else { None },
        client_id: reader.string()?,
        client_host: reader.string()?,
        rebalance_timeout_ms: if version >= 1 { reader.i32()? } else { -1 },
        session_timeout_ms: reader.i32()?,
        subscription: reader.bytes()?,
        assignment: reader.bytes()?,
    };
    if member.rebalance_timeout_ms < 0 {
        member.rebalance_timeout_ms = member.session_timeout_ms;
    }
    reader.end_struct()?;
    Ok(member)
}
