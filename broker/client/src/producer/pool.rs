//! `buffer.memory`, and the buffers of finished batches, kept for the next ones.

use bytes::BytesMut;

use super::queue::Batch;

pub struct Pool<T> {
    limit_bytes: usize,
    charged_bytes: usize,
    /// The most recently used comes first, as it may still be in the CPU's cache.
    spare: Vec<(BytesMut, Vec<T>)>,
    spare_bytes: usize,
}

impl<T> Pool<T> {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, charged_bytes: 0, spare: Vec::new(), spare_bytes: 0 }
    }

    pub fn has_room(&self, size_bytes: usize) -> bool {
        self.charged_bytes + size_bytes <= self.limit_bytes
    }

    /// An empty buffer of at least that size, and an empty list for tags.
    pub fn take(&mut self, size_bytes: usize) -> (BytesMut, Vec<T>) {
        self.charged_bytes += size_bytes;
        let (mut buffer, tags) = self.spare.pop().unwrap_or_default();
        self.spare_bytes -= buffer.capacity();
        if !(size_bytes..=4 * size_bytes).contains(&buffer.capacity()) {
            // A buffer that was split once is frozen and thawed without allocating.
            buffer = BytesMut::with_capacity(size_bytes).split_off(0);
        }
        (buffer, tags)
    }

    pub fn release(&mut self, charged_bytes: usize) {
        self.charged_bytes -= charged_bytes;
    }

    pub fn keep(&mut self, batch: Batch<T>) {
        let Batch { bytes, mut tags, .. } = batch;
        if let Ok(mut buffer) = bytes.try_into_mut()
            && self.spare_bytes + buffer.capacity() <= self.limit_bytes
        {
            buffer.clear();
            tags.clear();
            self.spare_bytes += buffer.capacity();
            self.spare.push((buffer, tags));
        }
    }
}
