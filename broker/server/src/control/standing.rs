//! What this node sees of the quorum, read from any thread without asking another node.

use std::sync::Arc;

use millrace_http::metrics::Quorum;
use millrace_state::metadata::Image;

use super::Control;

impl Control {
    /// The newest committed image, which the shards may not have applied yet.
    pub fn image(&self) -> Arc<Image> {
        self.hub().image()
    }

    pub fn standing(&self) -> Quorum {
        let hub = self.hub();
        let position = hub.image().position;
        let contacts = hub.contacts();
        let own = hub.seat.get().map(|seat| seat.status(&contacts));
        let newest = || contacts.answering().max_by_key(|it| (it.controller.term, it.controller.leads));
        let Some(known) = own.as_ref().or_else(|| Some(newest()?.controller)) else {
            return Quorum { position, ..Quorum::default() };
        };
        let is_active_controller = own.as_ref().is_some_and(|it| it.leads);
        let voters = || known.members.iter().filter(|it| it.votes).map(|it| it.raft_id);
        let answers = |&id: &u64| (own.is_some() && id == hub.raft_id) || contacts.find(id).is_some();
        Quorum {
            has_active_controller: is_active_controller || contacts.leader().is_some(),
            is_active_controller,
            term: known.term,
            position,
            voters: voters().count(),
            reachable_voters: voters().filter(answers).count(),
        }
    }
}
