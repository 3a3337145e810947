//! The thread that does the metadata log's file work, in the order in which it is asked for.

use std::io;
use std::path::{Path, PathBuf};
use std::thread;

use tokio::sync::{mpsc, oneshot};

use super::journal::Journal;

const QUEUED_JOBS: usize = 64;
const STACK_BYTES: usize = 256 << 10;

type Job = Box<dyn FnOnce(&mut Worker) + Send>;

struct Worker {
    journal: Journal,
    /// After a failed write or sync the file's state is unknown, so nothing more is attempted.
    failure: Option<String>,
}

/// The thread ends when the last of these is dropped and its jobs are done.
#[derive(Clone)]
pub struct IoThread {
    jobs: mpsc::Sender<Job>,
    folder: PathBuf,
}

impl IoThread {
    pub fn spawn(journal: Journal) -> io::Result<Self> {
        let folder = journal.folder().to_owned();
        let (jobs, mut queue) = mpsc::channel::<Job>(QUEUED_JOBS);
        let mut worker = Worker { journal, failure: None };
        thread::Builder::new().name("control-io".into()).stack_size(STACK_BYTES).spawn(move || {
            while let Some(job) = queue.blocking_recv() {
                job(&mut worker);
            }
        })?;
        Ok(Self { jobs, folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns once `work` has its place in the queue. `done` runs on the thread.
    pub async fn start<T>(
        &self,
        work: impl FnOnce(&mut Journal) -> io::Result<T> + Send + 'static,
        done: impl FnOnce(io::Result<T>) + Send + 'static,
    ) -> io::Result<()> {
        let job = move |worker: &mut Worker| match &worker.failure {
            Some(failure) => done(Err(io::Error::other(failure.clone()))),
            None => {
                done(work(&mut worker.journal).inspect_err(|error| worker.failure = Some(error.to_string())))
            }
        };
        self.jobs.send(Box::new(job)).await.map_err(|_| ended())
    }

    /// Waits for the jobs so far. Later ones fail.
    pub async fn close(&self) {
        let _ = self.run(|_| Err::<(), _>(ended())).await;
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Journal) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (reply, result) = oneshot::channel();
        self.start(work, move |result| drop(reply.send(result))).await?;
        result.await.map_err(|_| ended())?
    }
}

fn ended() -> io::Error {
    io::Error::other("the thread that writes the metadata log has ended")
}
