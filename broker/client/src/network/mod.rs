//! The event loop under [`Producer`](crate::Producer) and [`Fetcher`](crate::Fetcher): a link to each
//! broker, and one more that keeps metadata fresh, so that it never queues behind data or a long poll.

mod config;
mod link;
mod silence;
mod socket;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use kafka_protocol::messages::MetadataRequest;
use mio::{Events, Poll, Token, Waker};
use rustix::event::{PollFd, PollFlags, Timespec};

pub use config::NetworkConfig;
pub use link::{Link, Pending, Reply};

use self::silence::SUSPICIOUS_SILENCE;
use crate::{Broker, ClientError, Topic, metadata, protocol};

pub type LinkId = usize;
/// The link to whichever broker answers.
pub const ANY_BROKER: LinkId = 0;
const WAKER: Token = Token(usize::MAX);
/// A new topic is usually ready within milliseconds, so the first retries come sooner than the backoff.
const FIRST_METADATA_PAUSE: Duration = Duration::from_millis(5);

pub enum Tag<T> {
    Metadata,
    Own(T),
}

pub enum Event<T> {
    Reply(LinkId, Reply<T>),
    Topic(Arc<str>, Result<Topic, ClientError>),
}

pub struct Network<T> {
    pub config: NetworkConfig,
    poll: Poll,
    readiness: Events,
    waker: Option<Arc<Waker>>,
    links: Vec<Link<Tag<T>>>,
    link_of_broker: HashMap<i32, LinkId>,
    events: Vec<Event<T>>,
    /// The earliest time at which a link that somebody needs may connect or send again.
    reconnect_at: Option<Instant>,
    /// How often `ANY_BROKER` has moved on to another address.
    rotations: usize,
    any_broker_patience: Duration,
    /// How long a healthy broker may hold a request.
    long_poll: Duration,
    has_connected: bool,
    topics: BTreeSet<Arc<str>>,
    create_topics: bool,
    metadata_due_at: Instant,
    metadata_answered_at: Instant,
    metadata_pause: Duration,
    metadata_in_flight: bool,
    /// The latest failure that is being retried, to explain a timeout with.
    pub trouble: Option<ClientError>,
    /// Time spent asleep.
    pub waited: Duration,
    /// The sum of the brokers' throttle times.
    pub throttled: Duration,
}

impl<T> Network<T> {
    pub fn new(config: NetworkConfig, create_topics: bool, long_poll: Duration) -> Result<Self, ClientError> {
        let first =
            config.bootstrap.first().ok_or_else(|| ClientError::Config("no broker was named".into()))?;
        let now = Instant::now();
        Ok(Self {
            poll: Poll::new().map_err(poll_failed)?,
            readiness: Events::with_capacity(64),
            waker: None,
            links: vec![Link::new(first.clone(), &config)],
            link_of_broker: HashMap::default(),
            events: Vec::new(),
            reconnect_at: None,
            rotations: 0,
            any_broker_patience: SUSPICIOUS_SILENCE,
            long_poll,
            has_connected: false,
            topics: BTreeSet::new(),
            create_topics,
            metadata_due_at: now + config.metadata_max_age,
            metadata_answered_at: now,
            metadata_pause: Duration::ZERO,
            metadata_in_flight: false,
            trouble: None,
            waited: Duration::ZERO,
            throttled: Duration::ZERO,
            config,
        })
    }

    pub fn waker(&mut self) -> Result<Arc<Waker>, ClientError> {
        let waker = match self.waker.take() {
            Some(waker) => waker,
            None => Arc::new(Waker::new(self.poll.registry(), WAKER).map_err(poll_failed)?),
        };
        Ok(self.waker.insert(waker).clone())
    }

    /// From now on, [`Event::Topic`] tells about this topic.
    pub fn watch(&mut self, topic: Arc<str>) {
        self.topics.insert(topic);
        self.metadata_pause = Duration::ZERO;
        self.refresh_metadata();
    }

    pub fn unwatch(&mut self, topic: &str) {
        self.topics.remove(topic);
    }

    pub fn refresh_metadata(&mut self) {
        self.metadata_due_at = self.metadata_due_at.min(self.metadata_answered_at + self.metadata_pause);
    }

    pub fn link_count(&self) -> usize {
        self.links.len()
    }

    pub fn link_of(&self, broker: Option<i32>) -> Option<LinkId> {
        self.link_of_broker.get(&broker?).copied()
    }

    pub fn link(&mut self, id: LinkId) -> &mut Link<Tag<T>> {
        &mut self.links[id]
    }

    /// Whether the link takes requests. If not, this sees to it that it connects.
    pub fn ensure_ready(&mut self, id: LinkId, now: Instant) -> Result<bool, ClientError> {
        let link = &mut self.links[id];
        if link.socket.is_none()
            && link.reconnect_at <= now
            && let Err(error) = link.open(self.poll.registry(), Token(id), &self.config)
        {
            self.close(id, error)?;
        }
        let link = &mut self.links[id];
        let usable_at = match link.throttled_until(now) {
            Some(until) => until,
            None if link.socket.is_some() => {
                return Ok(link.is_ready() && !link.renews_login(now, &self.config));
            }
            None => {
                // Its partitions may get a new leader long before the backoff ends.
                self.refresh_metadata();
                self.links[id].reconnect_at
            }
        };
        self.reconnect_at = Some(self.reconnect_at.map_or(usable_at, |at| at.min(usable_at)));
        Ok(false)
    }

    /// Sends nothing on the link for as long as its broker asks.
    pub fn throttle(&mut self, id: LinkId, time_ms: i32) {
        self.links[id].throttle(time_ms, &self.config);
        self.throttled += Duration::from_millis(time_ms.max(0) as u64);
    }

    /// Writes what is queued, waits until something happens or `until`, and reads. Fails only if waiting
    /// longer cannot help. Hand the list back to [`Self::recycle`].
    pub fn turn(&mut self, until: Instant) -> Result<Vec<Event<T>>, ClientError> {
        let suspect_at = self.watch_for_silence(Instant::now());
        let mut until = self.ask_for_metadata()?.into_iter().chain(suspect_at).fold(until, Instant::min);
        self.flush()?;
        let now = Instant::now();
        let can_read =
            self.links.iter().any(|link| link.socket.as_ref().is_some_and(|socket| socket.readable));
        if can_read || !self.events.is_empty() {
            until = now;
        }
        let deadlines = self.links.iter().filter_map(|link| link.deadline(&self.config));
        let timeout = deadlines.chain(self.reconnect_at.take()).fold(until, Instant::min) - now;
        self.wait(timeout).map_err(poll_failed)?;
        let woken_at = Instant::now();
        if !timeout.is_zero() {
            self.waited += woken_at - now;
        }
        for id in 0..self.links.len() {
            let mut metadata = None;
            let outcome = self.links[id].read(woken_at, &self.config, |reply| match own(reply) {
                Ok(reply) => self.events.push(Event::Reply(id, reply)),
                Err(reply) => metadata = Some(reply),
            });
            self.has_connected |= self.links[id].is_ready();
            if let Err(error) = metadata.map_or(Ok(()), |reply| self.learn(reply)).and(outcome) {
                self.close(id, error)?;
            }
        }
        self.leave_silent_informant(woken_at)?;
        Ok(std::mem::take(&mut self.events))
    }

    pub fn recycle(&mut self, emptied: Vec<Event<T>>) {
        if self.events.is_empty() {
            self.events = emptied;
        }
    }

    /// Writes what is queued, without waiting.
    pub fn flush(&mut self) -> Result<(), ClientError> {
        for id in 0..self.links.len() {
            let report = |reply| self.events.extend(own(reply).ok().map(|reply| Event::Reply(id, reply)));
            if let Err(error) = self.links[id].write(report) {
                self.close(id, error)?;
            }
        }
        Ok(())
    }

    fn wait(&mut self, mut timeout: Duration) -> io::Result<()> {
        // epoll rounds up to milliseconds, which is too coarse for pacing and for a short linger.
        if !timeout.is_zero() && timeout < Duration::from_millis(20) {
            let exact = Timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() };
            let mut epoll = [PollFd::from_borrowed_fd(self.poll.registry().as_fd(), PollFlags::IN)];
            match rustix::event::poll(&mut epoll, Some(&exact)) {
                Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(()),
                outcome => outcome?,
            };
            timeout = Duration::ZERO;
        }
        match self.poll.poll(&mut self.readiness, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.readiness {
            if let Some(socket) = self.links.get_mut(event.token().0).and_then(|link| link.socket.as_mut()) {
                socket.notice(event);
            }
        }
        Ok(())
    }

    fn close(&mut self, id: LinkId, error: ClientError) -> Result<(), ClientError> {
        // The caller must get to ask for the link again before the next sleep.
        self.reconnect_at = Some(Instant::now());
        let link = &mut self.links[id];
        let was_idle = link.is_ready() && link.in_flight() == 0;
        let was_asked = link.in_flight() > 0;
        link.close(&error, &self.config, |reply| match own(reply) {
            Ok(reply) => self.events.push(Event::Reply(id, reply)),
            Err(_) => self.metadata_in_flight = false,
        });
        if error.is_denial() {
            return Err(error);
        } else if link.has_untried_addresses() {
            return Ok(());
        }
        let knows_no_broker = self.links.len() == ANY_BROKER + 1;
        if was_asked
            && knows_no_broker
            && let Some(cause) = self.config.dialer().missing_login(&self.links[id].address, &error)
        {
            return Err(cause);
        }
        if id == ANY_BROKER {
            self.rotate();
            // Nobody has ever answered, so the address is more likely wrong than the broker restarting.
            if !self.has_connected && self.rotations >= self.config.bootstrap.len() {
                return Err(error);
            }
        }
        if !was_idle || id != ANY_BROKER {
            self.refresh_metadata();
            self.trouble = Some(error);
        }
        Ok(())
    }

    /// Points `ANY_BROKER` at the next address that is not suspect, and backs off only after a whole round.
    fn rotate(&mut self) {
        let known = &self.links[ANY_BROKER + 1..];
        let addresses: Vec<_> =
            self.config.bootstrap.iter().chain(known.iter().map(|link| &link.address)).collect();
        let now = Instant::now();
        let is_suspect = |address: &String| {
            (ANY_BROKER + 1..)
                .zip(known)
                .any(|(id, link)| link.address == *address && self.is_suspect(id, now))
        };
        let at = self.rotations % addresses.len();
        let steps = (1..addresses.len()).find(|step| !is_suspect(addresses[(at + step) % addresses.len()]));
        let steps = steps.unwrap_or(1);
        let (address, ends_round) =
            (addresses[(at + steps) % addresses.len()].clone(), at + steps >= addresses.len());
        self.rotations += steps;
        self.links[ANY_BROKER].address = address;
        if !ends_round {
            self.links[ANY_BROKER].reconnect_at = now;
        }
    }

    /// Returns when to call again, if no event will prompt it.
    fn ask_for_metadata(&mut self) -> Result<Option<Instant>, ClientError> {
        let now = Instant::now();
        if self.metadata_in_flight {
            return Ok(None);
        }
        if now < self.metadata_due_at {
            return Ok(Some(self.metadata_due_at));
        }
        if self.ensure_ready(ANY_BROKER, now)? {
            let request = metadata::request(Some(self.topics.iter().map(|name| &**name)), self.create_topics);
            let link = &mut self.links[ANY_BROKER];
            let version = link.version_for::<MetadataRequest>(metadata::VERSIONS)?;
            link.send(&request, version, Tag::Metadata, self.config.request_timeout)?;
            self.metadata_in_flight = true;
            self.metadata_due_at = now + self.config.metadata_max_age;
        }
        Ok(None)
    }

    fn learn(&mut self, reply: Reply<()>) -> Result<(), ClientError> {
        self.metadata_in_flight = false;
        self.metadata_answered_at = Instant::now();
        self.any_broker_patience = (self.any_broker_patience / 2).max(SUSPICIOUS_SILENCE);
        self.metadata_pause =
            (self.metadata_pause * 2).max(FIRST_METADATA_PAUSE).min(self.config.retry_backoff);
        let address = &self.links[ANY_BROKER].address;
        let response = protocol::decode_response::<MetadataRequest>(reply.frame?, reply.version, address)?;
        self.throttle(ANY_BROKER, response.throttle_time_ms);
        for broker in response.brokers.iter().map(Broker::from_response) {
            let id = *self.link_of_broker.entry(broker.id).or_insert(self.links.len());
            match self.links.get_mut(id) {
                Some(link) => link.address = broker.address(),
                None => self.links.push(Link::new(broker.address(), &self.config)),
            }
        }
        for topic in &response.topics {
            if let Some(name) = topic.name.as_ref().and_then(|name| self.topics.get(name.as_str())) {
                self.events.push(Event::Topic(name.clone(), Topic::from_response(topic)));
            }
        }
        self.leave_deposed(&response)
    }

    /// A timeout that names the failure behind it.
    pub fn timed_out(&self, doing: String, after: Duration) -> ClientError {
        let doing = match &self.trouble {
            Some(trouble) => format!("{doing} (last failure: {trouble})"),
            None => doing,
        };
        ClientError::Timeout { doing, after }
    }
}

/// Tells the caller's replies from those to our Metadata requests.
fn own<T>(Reply { tag, version, frame }: Reply<Tag<T>>) -> Result<Reply<T>, Reply<()>> {
    match tag {
        Tag::Own(tag) => Ok(Reply { tag, version, frame }),
        Tag::Metadata => Err(Reply { tag: (), version, frame }),
    }
}

fn poll_failed(cause: io::Error) -> ClientError {
    ClientError::Other(format!("cannot wait for sockets: {cause}"))
}

/// `Duration::MAX` is a fair way to say "for ever", and would overflow.
pub fn deadline_after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()))
}
