//! The journal's stored format. Changing a field here needs a new version.

use bytes::Bytes;
use millrace_wire::{batch, envelope};
use rkyv::rancor;

const GROUP_TYPE: u16 = 20;
const VERSION: u16 = 1;

pub const FOLDER: &str = "millrace-journal";
pub const GROUP_BYTES: usize = envelope::HEADER_BYTES + size_of::<ArchivedGroup>();
pub const ENTRY_BYTES: usize = size_of::<ArchivedEntry>();

/// What one write stores. The bytes of its entries follow it.
#[derive(Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Group {
    pub journal: u64,
    /// Rises whenever the journal goes to the start of a file.
    pub lap: u64,
    pub position: u64,
    /// All that earlier laps hold is synced in its segments.
    pub oldest_lap: u64,
    /// How many of the journal's files are complete.
    pub file_count: u32,
    pub file_bytes: u64,
    pub entries: Vec<Entry>,
    pub data_crc: u32,
}

/// Bytes that belong at a place in a segment.
#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Entry {
    pub topic_id: [u8; 16],
    pub partition: i32,
    pub tenancy: u64,
    pub base_offset: i64,
    pub position: u64,
    pub len: u32,
}

impl Group {
    pub fn encode(mut self, data: &[u8]) -> Vec<u8> {
        self.data_crc = batch::crc32c(data);
        let payload = rkyv::to_bytes::<rancor::Error>(&self).expect("plain data serializes");
        let mut sealed = Vec::new();
        envelope::seal(GROUP_TYPE, VERSION, &payload, &mut sealed);
        sealed
    }

    /// The whole group that `journal` wrote at `position` of a file, its data, and where that ends.
    pub fn decode(file: &Bytes, journal: u64, position: usize) -> Option<(Self, Bytes, usize)> {
        let (found, rest) = envelope::open(file.get(position..)?).ok()?;
        if (found.kind, found.version) != (GROUP_TYPE, VERSION) {
            return None;
        }
        let group = rkyv::from_bytes::<Self, rancor::Error>(found.payload).ok()?;
        let data = rest.get(..group.entries.iter().map(|entry| entry.len as usize).sum())?;
        let fits = (group.journal, group.position) == (journal, position as u64)
            && batch::crc32c(data) == group.data_crc;
        fits.then(|| (group, file.slice_ref(data), file.len() - rest.len() + data.len()))
    }
}

pub fn file_name(journal: u64, index: usize) -> String {
    format!("{journal:016x}.{index}.journal")
}

/// The journal and the file's index.
pub fn parse_file_name(name: &str) -> Option<(u64, u64)> {
    parse_pair(name.strip_suffix(".journal")?)
}

/// An empty file in a partition's folder: that journal's entries of that tenancy belong in this log.
pub fn marker_name(journal: u64, tenancy: u64) -> String {
    format!("{journal:016x}.{tenancy}.journaled")
}

/// The journal and the tenancy.
pub fn parse_marker_name(name: &str) -> Option<(u64, u64)> {
    parse_pair(name.strip_suffix(".journaled")?)
}

fn parse_pair(text: &str) -> Option<(u64, u64)> {
    let (journal, number) = text.split_once('.')?;
    Some((u64::from_str_radix(journal, 16).ok()?, number.parse().ok()?))
}

/// The number that ends the name of a partition's folder.
pub fn partition_of(folder: &str) -> Option<i32> {
    folder.rsplit_once('-')?.1.parse().ok()
}
