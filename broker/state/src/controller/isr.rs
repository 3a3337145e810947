//! The changes of the ISR that leaders propose.

use super::change::Change;
use super::{Draft, IsrChange, Refusal};
use crate::metadata::NodeId;
use crate::safety::Rule;

impl Draft<'_> {
    pub(super) fn alter_isr(
        &mut self,
        broker: NodeId,
        broker_epoch: i64,
        proposals: Vec<IsrChange>,
    ) -> Result<(), Refusal> {
        self.registered(broker, broker_epoch)?;
        for proposal in proposals {
            self.revise(proposal.partition, |change| change.consider(broker, &proposal));
        }
        Ok(())
    }
}

impl Change<'_> {
    fn consider(&mut self, proposer: NodeId, proposal: &IsrChange) {
        let state = &self.state;
        let is_current =
            (proposal.leader_epoch, proposal.partition_epoch) == (state.leader_epoch, state.partition_epoch);
        if proposer != state.leader || !is_current && self.rules.holds(Rule::FenceIsrChanges) {
            return;
        }
        // Taken or not, a new epoch is the leader's answer, and makes every delayed copy harmless.
        self.ends_partition_epoch = true;
        let is_named = |replica: &NodeId| proposal.isr.iter().any(|(member, _)| member == replica);
        let isr: Vec<_> = state.replicas.iter().copied().filter(is_named).collect();
        let may_be_member = |&(member, epoch): &(NodeId, i64)| {
            let is_same_run =
                || self.image.brokers[&member].epoch == epoch || !self.rules.holds(Rule::CheckJoinerEpoch);
            state.isr.contains(&member) || self.image.may_serve(member, state) && is_same_run()
        };
        if isr.len() == proposal.isr.len()
            && isr.contains(&proposer)
            && proposal.isr.iter().all(may_be_member)
        {
            self.set_isr(isr);
        }
    }
}
