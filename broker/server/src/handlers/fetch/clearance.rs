//! Which topics a fetch may read, by the ACLs of the moment.

use millrace_state::access::{Operation, ResourceType};
use millrace_wire::{ErrorCode, TopicRef};

use super::session::Session;
use crate::authorize;
use crate::caller::Caller;
use crate::config::BrokerConfig;
use crate::replica_log::Reader;
use crate::shard::{PlacedTopic, View};

pub struct Clearance<'a> {
    config: &'a BrokerConfig,
    view: &'a View,
    caller: &'a Caller,
    /// For one who reads past the high watermark: whether it is a broker. That holds for all topics.
    is_broker: Option<bool>,
    /// A topic's partitions mostly come in a row.
    last_allowed: Option<&'a PlacedTopic>,
}

impl<'a> Clearance<'a> {
    pub fn new(config: &'a BrokerConfig, view: &'a View, caller: &'a Caller, reader: Reader) -> Self {
        let is_broker = matches!(reader, Reader::Follower { .. } | Reader::Inspector).then(|| {
            authorize::require_broker(config, &view.image, caller, &[Operation::ClusterAction]).is_ok()
        });
        Self { config, view, caller, is_broker, last_allowed: None }
    }

    pub fn is_broker(&self) -> bool {
        self.is_broker == Some(true)
    }

    #[inline]
    pub fn resolve(&mut self, topic: &TopicRef) -> Result<&'a PlacedTopic, ErrorCode> {
        let is_meant = |last: &&PlacedTopic| match topic {
            TopicRef::Name(name) => **name == *last.image.name,
            TopicRef::Id(id) => *id == last.image.id,
        };
        if let Some(last) = self.last_allowed.filter(is_meant) {
            return Ok(last);
        }
        let found = match self.is_broker {
            Some(true) => self.view.resolve(topic),
            Some(false) => Err(ErrorCode::TopicAuthorizationFailed),
            None => authorize::resolve(self.config, self.view, self.caller, Operation::Read, topic),
        };
        self.last_allowed = found.ok();
        found
    }

    /// Idle partitions are not read, so their client would not hear that its right to them has gone.
    pub fn review(&self, session: &mut Session) {
        let image = &self.view.image;
        let is_current =
            |session: &Session| session.reviewed_by.as_ref().is_some_and(|it| it.is_same(&image.acls));
        if !self.config.authorization.is_on || session.id == 0 || is_current(session) {
            return;
        }
        session.reviewed_by = Some(image.acls.clone());
        let may_read = |name| {
            authorize::allows(self.config, image, self.caller, Operation::Read, ResourceType::Topic, name)
        };
        let is_denied = |topic| match self.is_broker {
            Some(is_broker) => !is_broker,
            None => self.view.resolve(topic).is_ok_and(|topic| !may_read(&*topic.image.name)),
        };
        let denied = session.entries.iter().filter(|(_, entry)| is_denied(&entry.topic));
        let denied: Vec<_> = denied.map(|(slot, _)| slot).collect();
        denied.into_iter().for_each(|slot| session.make_due(slot));
    }
}
