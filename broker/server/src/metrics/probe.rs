//! A question that is asked again and again, of a shard or a disk that may be stuck.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(2);

/// It has one question open at most, so a stuck thread gathers no backlog.
#[derive(Default)]
pub struct Probe<T> {
    open: Option<(JoinHandle<T>, Instant)>,
    pub last_answer: T,
}

impl<T> Probe<T> {
    /// Waits only for a question that it has just asked.
    pub async fn renew(&mut self, ask: impl FnOnce() -> JoinHandle<T>) {
        if let Some((question, _)) = &mut self.open {
            let Some(late) = question.now_or_never() else { return };
            self.settle(late.ok());
        }
        let (question, _) = self.open.insert((ask(), Instant::now()));
        if let Ok(answer) = timeout(PATIENCE, question).await {
            self.settle(answer.ok());
        }
    }

    fn settle(&mut self, answer: Option<T>) {
        self.open = None;
        if let Some(answer) = answer {
            self.last_answer = answer;
        }
    }

    pub fn stalled_for(&self) -> Duration {
        self.open.as_ref().map_or(Duration::ZERO, |(_, asked_at)| asked_at.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stuck_thread_is_asked_once_and_its_last_answer_stands() {
        let (mut probe, (release, stuck)) = (Probe::default(), tokio::sync::oneshot::channel());
        probe.renew(|| tokio::spawn(async { 1 })).await;
        probe.renew(|| tokio::spawn(async { stuck.await.unwrap() })).await;
        probe.renew(|| unreachable!("a question is open")).await;
        assert_eq!((probe.last_answer, probe.stalled_for() >= PATIENCE), (1, true));
        release.send(2).unwrap();
        while probe.last_answer != 3 {
            tokio::task::yield_now().await;
            probe.renew(|| tokio::spawn(async { 3 })).await;
        }
        assert_eq!(probe.stalled_for(), Duration::ZERO);
    }
}
