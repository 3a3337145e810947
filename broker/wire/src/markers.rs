//! WriteTxnMarkers requests, v1 and v2. `kafka-protocol` lacks v2, whose response is laid out as v1's.

use std::sync::Arc;

use bytes::Bytes;

use crate::WireError;
use crate::batch::Marker;
use crate::fields::Reader;
use crate::frame::{RequestHead, start_request};

const FIRST_VERSION_WITH_TRANSACTION_VERSION: i16 = 2;

/// One marker, and the partitions that get it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub marker: Marker,
    /// From 2, each transaction raises its producer's epoch (KIP-890). v1 does not carry it, and gives 0.
    pub transaction_version: i8,
    pub topics: Vec<(Arc<str>, Vec<i32>)>,
}

pub fn decode_request(body: &[u8], version: i16) -> Result<Vec<Entry>, WireError> {
    let mut reader = Reader::request(body, true);
    let entries = reader.array(|reader| {
        let (producer_id, producer_epoch, commits) = (reader.i64()?, reader.i16()?, reader.i8()? != 0);
        let topics = reader.array(|reader| {
            let name = reader.string()?.ok_or_else(|| WireError::new("a topic's name is null"))?;
            let partitions = reader.array(Reader::i32)?;
            reader.skip_tags()?;
            Ok((name.into(), partitions))
        })?;
        let marker = Marker { producer_id, producer_epoch, coordinator_epoch: reader.i32()?, commits };
        let transaction_version =
            if version >= FIRST_VERSION_WITH_TRANSACTION_VERSION { reader.i8()? } else { 0 };
        reader.skip_tags()?;
        Ok(Entry { marker, transaction_version, topics })
    })?;
    reader.skip_tags()?;
    Ok(entries)
}

pub fn encode_request(head: &RequestHead, entries: &[Entry]) -> Bytes {
    let mut writer = start_request(head, 64 * entries.len());
    writer.length(entries.len());
    for Entry { marker, transaction_version, topics } in entries {
        writer.i64(marker.producer_id);
        writer.i16(marker.producer_epoch);
        writer.out.push(marker.commits.into());
        writer.length(topics.len());
        for (name, partitions) in topics {
            writer.string(Some(name));
            writer.length(partitions.len());
            partitions.iter().for_each(|&index| writer.i32(index));
            writer.no_tags();
        }
        writer.i32(marker.coordinator_epoch);
        if head.version >= FIRST_VERSION_WITH_TRANSACTION_VERSION {
            writer.out.push(*transaction_version as u8);
        }
        writer.no_tags();
    }
    writer.no_tags();
    writer.finish(0)
}
