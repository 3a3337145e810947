//! Tasks on a virtual clock. Each belongs to a process, which can be paused or killed at any await.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use millrace_state::metadata::NodeId;

pub type TaskId = usize;

pub struct Process {
    pub host: NodeId,
    pub paused_until_ms: Cell<u64>,
    /// How long its disk takes for each step.
    pub disk_step_ms: Cell<u64>,
    is_dead: Cell<bool>,
}

impl Process {
    pub fn new(host: NodeId) -> Rc<Self> {
        Rc::new(Self { host, paused_until_ms: 0.into(), disk_step_ms: 0.into(), is_dead: false.into() })
    }
}

struct Task {
    process: Rc<Process>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

/// For the simulated disk and the log's locks. Timers and signals name their tasks directly.
struct Wakeup(TaskId, Arc<Mutex<Vec<TaskId>>>);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push(self.0);
    }
}

/// The tasks that wait for something to change.
#[derive(Default)]
pub struct Signal(RefCell<Vec<TaskId>>);

#[derive(Default)]
pub struct Executor {
    now_ms: Cell<u64>,
    /// By time, and then in the order in which they were scheduled.
    due: RefCell<BinaryHeap<Reverse<(u64, u64, TaskId)>>>,
    scheduled: Cell<u64>,
    tasks: RefCell<Vec<Option<(Task, Waker)>>>,
    current: Cell<TaskId>,
    woken: Arc<Mutex<Vec<TaskId>>>,
}

impl Executor {
    pub fn now_ms(&self) -> u64 {
        self.now_ms.get()
    }

    /// Equal in two runs only if they took the same course, as good as certainly.
    pub fn fingerprint(&self) -> (u64, u64) {
        (self.now_ms(), self.scheduled.get())
    }

    pub fn current(&self) -> TaskId {
        self.current.get()
    }

    pub fn spawn(&self, process: &Rc<Process>, delay_ms: u64, future: impl Future<Output = ()> + 'static) {
        if process.is_dead.get() {
            return;
        }
        let id = self.tasks.borrow().len();
        let waker = Waker::from(Arc::new(Wakeup(id, self.woken.clone())));
        self.tasks
            .borrow_mut()
            .push(Some((Task { process: process.clone(), future: Box::pin(future) }, waker)));
        self.wake_at(id, self.now_ms() + delay_ms);
    }

    pub fn wake_at(&self, task: TaskId, at_ms: u64) {
        self.scheduled.update(|count| count + 1);
        self.due.borrow_mut().push(Reverse((at_ms, self.scheduled.get(), task)));
    }

    pub fn notify(&self, signal: &Signal) {
        signal.0.borrow_mut().drain(..).for_each(|task| self.wake_at(task, self.now_ms()));
    }

    pub async fn sleep(&self, duration_ms: u64) {
        self.within(duration_ms, || None::<()>).await;
    }

    /// Waits until `look` finds something. It looks again whenever the task is woken.
    pub async fn within<T>(&self, timeout_ms: u64, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        let (deadline_ms, mut is_armed) = (self.now_ms() + timeout_ms, false);
        poll_fn(|_| match look() {
            None if self.now_ms() < deadline_ms => {
                if !std::mem::replace(&mut is_armed, true) {
                    self.wake_at(self.current(), deadline_ms);
                }
                Poll::Pending
            }
            found => Poll::Ready(found),
        })
        .await
    }

    /// As `within`, looking again at each notification.
    pub async fn watch<T>(
        &self,
        signal: &Signal,
        timeout_ms: u64,
        mut look: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let look_or_enlist = || {
            let found = look();
            if found.is_none() && !signal.0.borrow().contains(&self.current()) {
                signal.0.borrow_mut().push(self.current());
            }
            found
        };
        self.within(timeout_ms, look_or_enlist).await
    }

    pub fn kill(&self, process: &Process) {
        process.is_dead.set(true);
        let mut tasks = self.tasks.borrow_mut();
        tasks.iter_mut().for_each(|slot| drop(slot.take_if(|(task, _)| task.process.is_dead.get())));
    }

    /// Tasks hold the world, which holds them.
    pub fn clear(&self) {
        self.tasks.take();
    }

    /// Polls the next task that is due, and returns its host.
    pub fn step(&self) -> NodeId {
        loop {
            let Reverse((at_ms, _, id)) = self.due.borrow_mut().pop().expect("some task has a timer");
            self.now_ms.set(at_ms);
            let Some((mut task, waker)) = self.tasks.borrow_mut()[id].take() else { continue };
            let (host, resumes_ms) = (task.process.host, task.process.paused_until_ms.get());
            let disk_step_ms = task.process.disk_step_ms.get();
            self.current.set(id);
            let is_finished = if at_ms < resumes_ms {
                self.wake_at(id, resumes_ms);
                false
            } else {
                task.future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready()
            };
            if !is_finished && !task.process.is_dead.get() {
                self.tasks.borrow_mut()[id] = Some((task, waker));
            }
            self.woken.lock().unwrap().drain(..).for_each(|id| self.wake_at(id, at_ms + disk_step_ms));
            return host;
        }
    }
}
