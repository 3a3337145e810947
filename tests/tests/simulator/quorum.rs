//! The real controller on a model of the metadata quorum: a log that commits slowly, stalls, and gets a
//! new active controller at any point, which keeps or drops the entry in flight.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use millrace_state::controller::{Command, Controller, ControllerConfig, Notice, Outcome};
use millrace_state::metadata::{Image, NodeId};
use millrace_wire::Id128;

use crate::executor::{Process, Signal};
use crate::network::QUORUM;
use crate::world::{World, trace};

const TICK_MS: u64 = 250;
const CALL_TIMEOUT_MS: u64 = 1_000;

pub struct Quorum {
    pub process: RefCell<Rc<Process>>,
    /// The image after each committed entry.
    images: RefCell<Vec<Rc<Image>>>,
    in_flight: RefCell<Option<(Image, Vec<Notice>)>>,
    pub committed: Signal,
    /// Entries commit no sooner than this.
    pub stalled_until_ms: Cell<u64>,
    queue: RefCell<Vec<(Command, Reply)>>,
    queued: Signal,
    answered: Signal,
}

type Reply = Rc<Cell<Option<(Outcome, u64)>>>;

impl Quorum {
    pub fn new() -> Self {
        Self {
            process: Process::new(QUORUM).into(),
            images: vec![Rc::default()].into(),
            in_flight: RefCell::default(),
            committed: Signal::default(),
            stalled_until_ms: Cell::new(0),
            queue: RefCell::default(),
            queued: Signal::default(),
            answered: Signal::default(),
        }
    }

    pub fn latest(&self) -> Rc<Image> {
        self.images.borrow().last().unwrap().clone()
    }

    pub fn image_at(&self, position: u64) -> Rc<Image> {
        self.images.borrow()[position as usize].clone()
    }
}

impl World {
    /// The outcome, and the position of an image that holds it.
    pub async fn submit(self: &Rc<Self>, from: NodeId, command: Command) -> Option<(Outcome, u64)> {
        let serve = || {
            let (world, command) = (self.clone(), command.clone());
            async move {
                let reply = world.enqueue(command);
                world.executor.watch(&world.quorum.answered, CALL_TIMEOUT_MS, || reply.take()).await
            }
        };
        let process = self.quorum.process.borrow().clone();
        self.call(from, &process, CALL_TIMEOUT_MS, serve).await
    }

    pub fn enqueue(&self, command: Command) -> Reply {
        let reply = Reply::default();
        self.quorum.queue.borrow_mut().push((command, reply.clone()));
        self.executor.notify(&self.quorum.queued);
        reply
    }

    pub fn replace_controller(self: &Rc<Self>, election_ms: u64) {
        let process = Process::new(QUORUM);
        process.paused_until_ms.set(self.now_ms() + election_ms);
        self.executor.kill(&self.quorum.process.replace(process.clone()));
        self.quorum.queue.take();
        let survivor = self.quorum.in_flight.take().filter(|_| self.one_in(2));
        if let Some((image, notices)) = survivor {
            self.commit(image, &notices);
        }
        self.executor.spawn(&process, 0, self.clone().control());
    }

    async fn control(self: Rc<Self>) {
        let (executor, quorum) = (&self.executor, &self.quorum);
        let config = ControllerConfig { rules: self.rules, ..ControllerConfig::default() };
        let mut controller = Controller::new(config, &quorum.latest(), self.now_ms());
        loop {
            executor
                .watch(&quorum.queued, TICK_MS, || (!quorum.queue.borrow().is_empty()).then_some(()))
                .await;
            let before = quorum.latest();
            let mut fresh_id = || Id128([7 + before.topics.len() as u8; 16]);
            let mut draft = controller.draft(Image::clone(&before), self.now_ms(), &mut fresh_id);
            let decide = |(command, reply)| (draft.decide(command), reply);
            let outcomes: Vec<_> = quorum.queue.take().into_iter().map(decide).collect();
            draft.tick();
            let (notices, records) = (draft.take_notices(), draft.finish());
            if !records.is_empty() {
                let mut image = Image { position: before.position + 1, ..Image::clone(&before) };
                image.replay_sealed(&records).unwrap();
                quorum.in_flight.replace(Some((image, notices)));
                let stall_ms = quorum.stalled_until_ms.get().saturating_sub(self.now_ms());
                executor.sleep(stall_ms + self.between(1, 30)).await;
                let (image, notices) = quorum.in_flight.take().unwrap();
                self.commit(image, &notices);
            }
            for (outcome, reply) in outcomes {
                reply.set(Some((outcome, quorum.latest().position)));
            }
            executor.notify(&quorum.answered);
        }
    }

    fn commit(&self, image: Image, notices: &[Notice]) {
        self.quorum.images.borrow_mut().push(Rc::new(image));
        trace!(self, "metadata {}: {:?} {notices:?}", self.quorum.latest().position, self.partition());
        if notices.iter().any(|notice| matches!(notice, Notice::UncleanElection { .. })) {
            self.require(self.plan.elects_uncleanly, || "an election was unclean without leave".into());
            self.history.forfeit();
        }
        self.inspect_cluster();
        self.executor.notify(&self.quorum.committed);
    }
}
