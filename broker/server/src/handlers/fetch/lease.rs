//! Each file range keeps its file open until it is sent, which a slow consumer can put off for long. So
//! fetches lease their files from a share of the open-file limit, and copy their records when it is used up.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use crate::shard::Shard;

pub struct Lease {
    shard: Rc<Shard>,
    files: usize,
}

impl Lease {
    pub fn new(shard: &Rc<Shard>) -> Self {
        Self { shard: shard.clone(), files: 0 }
    }

    /// Grows or shrinks toward `files`, as far as the share allows, and returns the new size.
    pub fn resize(&mut self, files: usize) -> usize {
        if files != self.files {
            let node = &self.shard.node;
            let granted = |leased: usize| files.min(node.descriptors.leased_files - (leased - self.files));
            let leased =
                node.leased_files.update(Relaxed, Relaxed, |leased| leased - self.files + granted(leased));
            self.files = granted(leased);
        }
        self.files
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}
