//! The loops themselves. Each thread has its own connections and files, so they share no lock.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::{process, thread};

use anyhow::{Context, ensure};

use super::load::{Direction, Load, share};
use super::{LAST_OF_REQUEST, Readiness, noise, raise_file_limit};

/// A larger buffer saves few reads, and falls out of the processor's cache before it is written.
const BUFFER_BYTES: usize = 256 << 10;
const GROUP_BUFFER_BYTES: usize = 16 << 20;

/// Prints its address, and serves from the working folder until its standard input ends.
pub fn serve(load: &str) -> anyhow::Result<()> {
    let load: Load = serde_json::from_str(load)?;
    load.check()?;
    raise_file_limit();
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0);
    });
    // Two threads would each sync half a group, which is no faster and costs more.
    let files = if load.sync { 1 } else { load.files };
    let threads = usize::from(thread::available_parallelism()?).min(load.all_connections()).min(files);
    let loops = (0..threads)
        .map(|index| Loop::new(&load, share(files as u64, threads as u64, index as u64), index, threads));
    let mut loops: Vec<_> = loops.collect::<anyhow::Result<_>>()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    for index in 0..load.all_connections() {
        let (socket, _) = listener.accept()?;
        socket.set_nodelay(true)?;
        loops[index % threads].sockets.push(socket);
    }
    thread::scope(|scope| {
        for one in loops {
            scope.spawn(move || {
                let Err(error) = one.run();
                eprintln!("{error:#}");
                process::exit(1);
            });
        }
    });
    Ok(())
}

struct Loop<'a> {
    load: &'a Load,
    files: Vec<File>,
    sockets: Vec<TcpStream>,
    /// For a consumer: how many the files hold.
    stored_batches: u64,
}

impl<'a> Loop<'a> {
    fn new(load: &'a Load, file_count: u64, index: usize, threads: usize) -> anyhow::Result<Self> {
        let create = |file| {
            let name = format!("{index}-{file}");
            File::create_new(&name).with_context(|| format!("cannot create the file {name}"))
        };
        let files: Vec<_> = (0..file_count).map(create).collect::<Result<_, _>>()?;
        let mut stored_batches = 0;
        if load.direction == Direction::Consume {
            stored_batches = load.batches().div_ceil(threads as u64);
            let batch = noise(load.batch_bytes());
            for mut file in files.iter().cycle().take(stored_batches as usize) {
                file.write_all(&batch).context("cannot fill the files")?;
            }
        }
        Ok(Self { load, files, sockets: Vec::new(), stored_batches })
    }

    fn run(&self) -> anyhow::Result<Infallible> {
        let readiness = Readiness::of(&self.sockets)?;
        match self.load.direction {
            Direction::Produce => self.copy_to_files(readiness),
            Direction::Consume => self.send_files(readiness),
        }
    }

    fn copy_to_files(&self, mut readiness: Readiness) -> anyhow::Result<Infallible> {
        let mut inboxes: Vec<_> = self.sockets.iter().map(|_| Inbox::new(self.load)).collect();
        let mut next_file = 0;
        let answers = vec![0; self.load.in_flight];
        let acknowledge = |index: usize, inbox: &mut Inbox| {
            (&self.sockets[index]).write_all(&answers[..inbox.release().min(answers.len())])
        };
        loop {
            let ready = readiness.wait(None)?;
            for &index in ready {
                let inbox = &mut inboxes[index];
                inbox.receive(&self.sockets[index])?;
                if !self.load.sync {
                    for batch in inbox.whole_batches().chunks(inbox.batch_bytes) {
                        (&self.files[next_file]).write_all(batch).context("cannot write")?;
                        next_file = (next_file + 1) % self.files.len();
                    }
                    acknowledge(index, inbox)?;
                }
            }
            if self.load.sync {
                commit(&self.files[0], ready.iter().map(|&index| inboxes[index].whole_batches()))?;
                ready.iter().try_for_each(|&index| acknowledge(index, &mut inboxes[index]))?;
            }
        }
    }

    fn send_files(&self, mut readiness: Readiness) -> anyhow::Result<Infallible> {
        let (batch_bytes, files) = (self.load.batch_bytes() as u64, self.files.len() as u64);
        let mut next_batch = 0;
        loop {
            for &index in readiness.wait(None)? {
                let (mut socket, mut count) = (&self.sockets[index], [0; 4]);
                socket.read_exact(&mut count)?;
                for _ in 0..u32::from_le_bytes(count) {
                    let file = &self.files[(next_batch % files) as usize];
                    let mut position = next_batch / files * batch_bytes;
                    let end = position + batch_bytes;
                    while position < end {
                        let left = (end - position) as usize;
                        let sent = rustix::fs::sendfile(socket, file, Some(&mut position), left)?;
                        ensure!(sent > 0, "a file ended early");
                    }
                    // A thread whose connections are the quicker ones serves more than its share.
                    next_batch = (next_batch + 1) % self.stored_batches;
                }
            }
        }
    }
}

/// One write and one sync for all that has arrived.
fn commit<'a>(mut file: &File, parts: impl Iterator<Item = &'a [u8]>) -> anyhow::Result<()> {
    let mut parts: Vec<_> = parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
    let mut left = &mut parts[..];
    if left.is_empty() {
        return Ok(());
    }
    while !left.is_empty() {
        let written = file.write_vectored(left).context("cannot write")?;
        IoSlice::advance_slices(&mut left, written);
    }
    file.sync_data().context("cannot sync")
}

/// Its size is a multiple of a batch's, so no batch wraps around, and no byte is ever moved.
struct Inbox {
    buffer: Vec<u8>,
    batch_bytes: usize,
    start: usize,
    end: usize,
}

impl Inbox {
    fn new(load: &Load) -> Self {
        let batch_bytes = load.batch_bytes();
        let limit_bytes = if load.sync { GROUP_BUFFER_BYTES } else { BUFFER_BYTES };
        let batches = (load.most_request_batches() * load.in_flight).min(limit_bytes / batch_bytes).max(1);
        Self { buffer: vec![0; batches * batch_bytes], batch_bytes, start: 0, end: 0 }
    }

    fn receive(&mut self, mut socket: &TcpStream) -> anyhow::Result<()> {
        let read = socket.read(&mut self.buffer[self.end..])?;
        ensure!(read > 0, "the driver closed a connection");
        self.end += read;
        Ok(())
    }

    fn whole_batches(&self) -> &[u8] {
        &self.buffer[self.start..self.end - self.end % self.batch_bytes]
    }

    /// Forgets the whole batches, and returns how many requests they completed.
    fn release(&mut self) -> usize {
        let whole = self.whole_batches();
        let requests = whole.iter().step_by(self.batch_bytes).filter(|&&it| it == LAST_OF_REQUEST).count();
        self.start += whole.len();
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
        requests
    }
}
