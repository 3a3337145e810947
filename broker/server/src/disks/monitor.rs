//! A thread for each volume, which measures it and checks that its folders are still there.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use millrace_runtime::is_disk_fault;
use tracing::{info, warn};

use super::volume::{Space, Volume};
use crate::node::Node;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Writers that are turned away ask for measurements without end.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const STACK_BYTES: usize = 128 << 10;

/// Measures every volume now, and from then on.
pub fn watch(node: &Arc<Node>) -> Result<(), String> {
    for volume in &node.volumes.0 {
        if volume.monitor.get().is_some() {
            continue;
        }
        inspect(node, volume);
        let (node, watched) = (Arc::downgrade(node), volume.clone());
        let builder = thread::Builder::new().name("volume".into()).stack_size(STACK_BYTES);
        let monitor = builder.spawn(move || run(&node, &watched)).map_err(|cause| {
            format!("cannot start a thread: {cause}. Raise the limits on threads and memory (ulimit -u, -v)")
        })?;
        volume.monitor.get_or_init(|| monitor.thread().clone());
    }
    Ok(())
}

fn run(node: &Weak<Node>, volume: &Arc<Volume>) {
    loop {
        thread::sleep(SHORTEST_PAUSE);
        thread::park_timeout(LONGEST_PAUSE);
        let Some(node) = node.upgrade() else { return };
        inspect(&node, volume);
    }
}

fn inspect(node: &Node, volume: &Arc<Volume>) {
    let folders = node.folders.log_dirs.iter().zip(&node.volumes.0);
    for (log_dir, _) in folders.filter(|(log_dir, its)| Arc::ptr_eq(its, volume) && !log_dir.is_offline()) {
        let path = &log_dir.path;
        let is_lost = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) || is_disk_fault(error)
        };
        match log_dir.check_in_place().and_then(|()| volume.measure(|| space_at(path))) {
            Ok(true) if volume.is_full() => warn!(
                "the disk of {path:?} is nearly full, or short of inodes: {} MiB are free, and {} MiB are \
                 reserved. Produces to it are refused until there is room. Delete topics or records, or lower \
                 their retention",
                volume.free_bytes() >> 20,
                volume.reserve_bytes() >> 20
            ),
            Ok(true) => info!("the disk of {path:?} has room again"),
            Err(error) if is_lost(&error) => node.fail_folder_of(path, error),
            _ => {}
        }
    }
}

fn space_at(path: &Path) -> io::Result<Space> {
    let status = match rustix::fs::statvfs(path) {
        Err(rustix::io::Errno::NOSYS | rustix::io::Errno::NOTSUP) => return Ok(Space::default()),
        status => status?,
    };
    Ok(Space {
        total_bytes: status.f_blocks.saturating_mul(status.f_frsize),
        free_bytes: status.f_bavail.saturating_mul(status.f_frsize),
        total_inodes: status.f_files,
        free_inodes: status.f_favail,
    })
}
