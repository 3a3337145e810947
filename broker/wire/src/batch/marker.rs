//! The control batch that ends a producer's transaction in one partition.

use bytes::BytesMut;

use super::{BatchBuilder, BatchHeader, Compression, ProducerStamp, Records, reseal};

const ABORT: i16 = 0;
const COMMIT: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
    pub commits: bool,
}

impl Marker {
    pub fn to_batch(self, now_ms: i64) -> BytesMut {
        // Key and value each start with their version, which is 0.
        let (mut key, mut value) = ([0; 4], [0; 6]);
        key[2..].copy_from_slice(&if self.commits { COMMIT } else { ABORT }.to_be_bytes());
        value[2..].copy_from_slice(&self.coordinator_epoch.to_be_bytes());
        let mut builder = BatchBuilder::with_capacity(Compression::None, 80).transactional();
        builder.push(now_ms, Some(&key), Some(&value), &[]);
        let stamp = ProducerStamp { id: self.producer_id, epoch: self.producer_epoch, base_sequence: -1 };
        let mut batch = builder.finish(Some(stamp));
        let header = BatchHeader::parse(&batch).expect("a finished batch has a header");
        BatchHeader { attributes: header.attributes | BatchHeader::CONTROL, ..header }.write(&mut batch);
        reseal(&mut batch);
        batch
    }

    /// `None` for any other batch, also a marker that Kafka's cleaner has emptied. The CRC is not checked.
    pub fn parse(batch: &[u8]) -> Option<Self> {
        let header = BatchHeader::parse(batch).ok().filter(|header| header.has(BatchHeader::CONTROL))?;
        let mut records = Records::new(batch).ok()?;
        let record = records.next_record().ok()??;
        let commits = match i16::from_be_bytes(*record.key?.get(2..)?.first_chunk()?) {
            ABORT => false,
            COMMIT => true,
            _ => return None,
        };
        let coordinator_epoch = i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?);
        let BatchHeader { producer_id, producer_epoch, .. } = header;
        Some(Self { producer_id, producer_epoch, coordinator_epoch, commits })
    }
}
