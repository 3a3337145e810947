use std::cell::{Cell, RefCell};
use std::io::{IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_lite::future::{poll_once, yield_now};
use futures_util::future::join_all;
use millrace_log::Disk;
use millrace_log::disk::Open;

use crate::*;

fn shard<T: Send + 'static>(main: impl AsyncFnOnce() -> T + Send + 'static) -> ShardThread<T> {
    let cpus = allowed_cpus();
    start("test".into(), cpus[0], cpus.into(), main).unwrap()
}

fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// Beside the test's binary, as the temporary folder may be in memory.
fn folder_on_disk() -> tempfile::TempDir {
    tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap()
}

#[test]
fn a_full_mailbox_holds_senders_back_and_loses_nothing() {
    const COUNT: usize = 20_000;
    let mailbox = Arc::new(Mailbox::new(2));
    let senders = [0, 1, 2].map(|sender| {
        let mailbox = mailbox.clone();
        shard(async move || {
            for number in 0..COUNT {
                mailbox.send((sender, number)).await;
            }
        })
    });
    let receiver = shard(async move || {
        let mut next = [0; 3];
        for _ in 0..3 * COUNT {
            let (sender, number): (usize, _) = mailbox.receive().await;
            assert_eq!(number, next[sender]);
            next[sender] += 1;
        }
        next
    });
    assert_eq!(receiver.join(), [COUNT; 3]);
    senders.into_iter().for_each(ShardThread::join);
}

#[test]
fn a_budget_serves_in_order_and_skips_who_left() {
    let order = shard(async || {
        let (budget, order) = (Budget::new(10), Rc::new(RefCell::new(Vec::new())));
        let held = budget.take(6).await;
        let taker = |amount| {
            let (budget, order) = (budget.clone(), order.clone());
            task(async move {
                let _permit = budget.take(amount).await;
                order.borrow_mut().push(amount);
            })
        };
        let (leaver, huge, small) = (taker(9), taker(99), taker(1));
        yield_now().await;
        assert!(budget.is_contended() && order.borrow().is_empty());
        drop((leaver, held));
        join_all([huge, small]).await;
        order.take()
    });
    assert_eq!(order.join(), [99, 1]);
}

#[test]
fn timers_fire_beside_a_task_that_never_sleeps() {
    let outcomes = shard(async || {
        let _busy = task(async {
            loop {
                pause().await;
            }
        });
        let short = || sleep(Duration::from_millis(1));
        (timeout(Duration::MAX, short()).await, timeout(Duration::from_millis(1), sleep(Duration::MAX)).await)
    });
    assert_eq!(outcomes.join(), (Some(()), None));
}

#[test]
fn a_task_that_gives_way_lets_all_steps_of_a_request_by_at_once() {
    let outcome = shard(async || {
        let slices = Rc::new(Cell::new(0));
        let _sender = task({
            let slices = slices.clone();
            async move {
                loop {
                    std::thread::sleep(Duration::from_millis(1));
                    slices.update(|count| count + 1);
                    give_way().await;
                }
            }
        });
        // A try in which this thread loses its core uses up the time that the sender leaves it.
        let mut fewest = usize::MAX;
        for _ in 0..50 {
            let before = slices.get();
            for _ in 0..4 {
                task(async {}).await;
            }
            fewest = fewest.min(slices.get() - before);
        }
        (fewest, slices.get())
    });
    let (fewest_in_a_request, in_all) = outcome.join();
    assert_eq!(fewest_in_a_request, 0);
    assert!(in_all > 10, "the sender ran only {in_all} times");
}

#[test]
fn more_writes_than_the_ring_holds_all_land_even_if_abandoned() {
    const COUNT: usize = 1500;
    const HALF: usize = in_place::MAX_BYTES / 2 + 1;
    let folder = folder_on_disk();
    let path = folder.path().join("file");
    let contents = Bytes::from(pattern(COUNT * 2 * HALF));
    let expected = contents.clone();
    let stored = shard(async move || {
        let file = RingDisk.open(&path, Open::Empty).await.unwrap();
        let write = |index: usize| {
            let parts = contents[index * 2 * HALF..].chunks(HALF).take(2).map(|it| contents.slice_ref(it));
            RingDisk.write_at(&file, (index * 2 * HALF) as u64, parts.collect())
        };
        assert!(poll_once(write(0)).await.is_none());
        let written = join_all((1..COUNT).map(write)).await;
        assert!(written.into_iter().all(|written| written.unwrap() == 2 * HALF));
        while RingDisk.read_at(&file, 2 * HALF as u64 - 1, 1).await.unwrap()[0] == 0 {
            yield_now().await;
        }
        RingDisk.read_at(&file, 0, contents.len() + 1).await.unwrap()
    });
    assert!(stored.join() == expected);
}

#[test]
fn a_small_write_is_made_at_once_until_one_has_waited_for_the_disk() {
    let folder = folder_on_disk();
    let path = folder.path().join("file");
    let stored = shard(async move || {
        let file = RingDisk.open(&path, Open::Empty).await.unwrap();
        let write = |position| RingDisk.write_at(&file, position, vec!["ab".into(), "c".into()]);
        assert_eq!(poll_once(write(0)).await.unwrap().unwrap(), 3);
        executor::current().in_place.unless_resting(|| std::thread::sleep(Duration::from_millis(60)));
        let mut through_ring = std::pin::pin!(write(3));
        assert!(poll_once(&mut through_ring).await.is_none());
        assert_eq!(through_ring.await.unwrap(), 3);
        RingDisk.read_at(&file, 0, 7).await.unwrap()
    });
    assert_eq!(stored.join(), "abcabc");
}

#[test]
fn a_cold_range_is_warmed_off_the_shard_and_sent_whole() {
    const LEN: usize = 8 << 20;
    let folder = folder_on_disk();
    let path = folder.path().join("file");
    std::fs::write(&path, pattern(LEN)).unwrap();
    let (mut client, server) = socket_pair();
    let sender = shard(async move || {
        let (file, socket) =
            (RingDisk.open(&path, Open::Existing).await.unwrap(), Socket::new(server).unwrap());
        assert!(file.is_resident(1, LEN - 1));
        RingDisk.sync(&file).await.unwrap();
        let evict = || rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        evict();
        let in_memory_only = rustix::fs::fstatfs(&file).unwrap().f_type == libc::TMPFS_MAGIC;
        assert!(in_memory_only || !file.is_resident(1, LEN - 1));
        socket.send_file(&file, 1, LEN - 1).await.unwrap();
        evict();
        assert_eq!(RingDisk.read_at(&file, 5, LEN).await.unwrap(), pattern(LEN)[5..]);
        assert!(socket.send_file(&file, LEN as u64, 1).await.is_err());
    });
    let mut received = vec![0; LEN - 1];
    client.read_exact(&mut received).unwrap();
    sender.join();
    assert!(received == pattern(LEN)[1..]);
}

#[test]
fn warming_reads_on_past_its_range_and_stops_at_the_files_end() {
    const LEN: usize = 16 << 20;
    let folder = folder_on_disk();
    let path = folder.path().join("file");
    std::fs::write(&path, pattern(2 * LEN - 5)).unwrap();
    let reader = shard(async move || {
        let file = RingDisk.open(&path, Open::Existing).await.unwrap();
        RingDisk.sync(&file).await.unwrap();
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        file.warm(0, LEN).await.unwrap();
        assert!(file.is_resident(0, LEN));
        let deadline = std::time::Instant::now() + Duration::from_secs(60);
        while !file.is_resident(LEN as u64, LEN - 5) {
            assert!(std::time::Instant::now() < deadline, "the next range was never read");
            std::thread::sleep(Duration::from_millis(1));
        }
        file.warm(2 * LEN as u64 - 10, 100).await.unwrap();
    });
    reader.join();
}

#[test]
fn a_socket_echoes_sees_the_end_and_closes_when_dropped() {
    let (mut client, server) = socket_pair();
    let (end, ended) = futures_channel::oneshot::channel::<()>();
    let echo = shard(async move || {
        let socket = Socket::new(server).unwrap();
        let mut buffer = BytesMut::with_capacity(1 << 20);
        loop {
            socket.readable().await;
            if socket.try_receive(&mut buffer, 1000).unwrap() == Some(0) {
                break;
            }
        }
        socket.hung_up().await;
        socket.send(&mut buffer.chunks(100).map(IoSlice::new).collect::<Vec<_>>(), false).await.unwrap();
        drop(socket);
        let _ = ended.await;
    });
    client.write_all(&pattern(500_000)).unwrap();
    client.shutdown(std::net::Shutdown::Write).unwrap();
    let mut echoed = Vec::new();
    client.read_to_end(&mut echoed).unwrap();
    assert!(echoed == pattern(500_000));
    drop(end);
    echo.join();
}

#[test]
fn background_work_rests_while_other_tasks_run() {
    const STEP: Duration = Duration::from_millis(1);
    let starts = shard(async || {
        let _rival = task(async {
            loop {
                yield_now().await;
            }
        });
        let mut starts = Vec::new();
        in_background(async {
            for _ in 0..10 {
                yield_now().await;
                starts.push(std::time::Instant::now());
                std::thread::sleep(STEP);
            }
        })
        .await;
        starts
    });
    assert!(starts.join().windows(2).all(|pair| pair[1] - pair[0] >= 4 * STEP));
}

#[test]
fn blocks_are_written_with_and_without_o_direct_and_registered_buffers() {
    let folder = folder_on_disk();
    let path = folder.path().join("blocks");
    shard(async move || {
        for (is_direct, len) in [(true, 4096), (true, 300 << 12), (false, 8192), (true, 8192)] {
            std::fs::write(&path, "").unwrap();
            let file = match is_direct {
                true => DirectFile::open(&path).await.unwrap(),
                false => DirectFile { file: RingDisk.open(&path, Open::Existing).await.unwrap(), is_direct },
            };
            let bytes = pattern(len);
            file.write_durably(4096, &[&bytes[..7], &bytes[7..]]).await.unwrap();
            assert!(std::fs::read(&path).unwrap() == [vec![0; 4096], bytes].concat());
        }
        // More than a ring has slots for.
        let buffers: Vec<_> = (0..70).map(|_| AlignedBuffer::registered(4096).unwrap()).collect();
        assert!(buffers[0].slot().is_some() && buffers[69].slot().is_none());
        let file = DirectFile::open(&path).await.unwrap();
        for (mut buffer, byte) in buffers.into_iter().zip(0..) {
            buffer.bytes().fill(byte);
            file.write(0, buffer, 4096, false).await.0.unwrap();
            assert!(std::fs::read(&path).unwrap()[..4096] == [byte; 4096]);
        }
        assert!(AlignedBuffer::registered(4096).unwrap().slot().is_some(), "slots are given back");
    })
    .join();
}
