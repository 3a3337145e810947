//! The parts of a record's way, each timed alone. `cargo test` runs every one once.

mod batches;
mod log;
mod messages;
mod shards;

use bytes::BytesMut;
use criterion::{criterion_group, criterion_main};
use millrace_wire::batch::{BatchBuilder, Compression};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NOW_MS: i64 = 1_700_000_000_000;
const PRODUCE_VERSION: i16 = 13;

/// Events as JSON text, which compresses as real records do. Random letters would not.
fn values(count: usize, value_bytes: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(0);
    let value = |_| {
        let mut text = String::new();
        while text.len() < value_bytes {
            let (user, action) = (random.u32(..100_000), ["view", "click", "purchase"][random.usize(..3)]);
            text += &format!(r#"{{"user":{user},"action":"{action}","session":"{:x}"}}"#, random.u32(..));
        }
        text.as_bytes()[..value_bytes].to_vec()
    };
    (0..count).map(value).collect()
}

fn batch(compression: Compression, values: &[Vec<u8>]) -> BytesMut {
    let capacity_bytes = values.iter().map(|value| value.len() + 100).sum();
    let mut builder = BatchBuilder::with_capacity(compression, capacity_bytes);
    values.iter().for_each(|value| builder.push(NOW_MS, None, Some(value), &[]));
    builder.finish(None)
}

criterion_group!(
    benches,
    batches::validation,
    batches::codecs,
    messages::produce,
    messages::fetch,
    log::lookup,
    log::append,
    shards::mailbox
);
criterion_main!(benches);
