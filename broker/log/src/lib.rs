//! One partition's segments: append, index, recover, retain and compact, over the [`Disk`] trait.

pub mod disk;

pub use disk::Disk;
