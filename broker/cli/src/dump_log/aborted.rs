//! `.txnindex` files: the transactions that a segment's markers abort.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use serde_json::json;

use super::Args;
use crate::output::Output;

const ENTRY_BYTES: usize = 34;

pub fn dump(path: &Path, args: &Args, out: &mut Output) -> Result<()> {
    let bytes = fs::read(path).context("cannot read it")?;
    for mut entry in bytes.chunks_exact(ENTRY_BYTES) {
        let version = entry.get_i16();
        ensure!(version == 0, "it has an entry of the unknown version {version}");
        let [producer_id, first_offset, last_offset, stable_offset] = [(); 4].map(|()| entry.get_i64());
        if args.json {
            let row = json!({
                "file": path.to_string_lossy(),
                "producer_id": producer_id,
                "first_offset": first_offset,
                "last_offset": last_offset,
                "last_stable_offset": stable_offset,
            });
            writeln!(out, "{row}")?;
        } else {
            writeln!(
                out,
                "version: {version} producerId: {producer_id} firstOffset: {first_offset} \
                 lastOffset: {last_offset} lastStableOffset: {stable_offset}"
            )?;
        }
    }
    ensure!(bytes.len() % ENTRY_BYTES == 0, "its size is not a multiple of {ENTRY_BYTES} bytes");
    Ok(())
}
