//! The rules that keep replication from losing records, each of which a test can take out.
//!
//! A checker that finds nothing proves nothing until it is seen to fail. The server always runs with
//! [`Rules::ALL`]. The simulator also runs without each rule in turn, and must notice.

macro_rules! rules {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule {
            $($(#[$doc])* $name,)*
        }

        impl Rule {
            pub const EACH: &[Self] = &[$(Self::$name,)*];
        }
    };
}

rules! {
    /// A follower cuts its log where its epochs part from the leader's, never at its high watermark.
    TruncateByEpoch,
    /// While a change of the ISR is in flight, the high watermark waits for the members of both sets.
    WaitForProposedIsr,
    /// The high watermark stands still while the ISR is below its minimum.
    HoldBelowMinIsr,
    /// A follower checks the CRC and the epoch of each batch that it fetched.
    CheckFetchedBatches,
    /// A fetch and its answer count only in the leader epoch that they were made for.
    FenceFetches,
    /// A follower joins the ISR only once it holds all that came before the leader's epoch.
    JoinAtEpochStart,
    /// The controller takes a change of the ISR only if it was made for the partition's present state.
    FenceIsrChanges,
    /// A replica joins the ISR only in the run of its broker that the leader saw catch up.
    CheckJoinerEpoch,
    /// A replica that may lack committed records does not lead, unless the operator allows it.
    ElectOnlyComplete,
    /// Replicas that leave an ISR which is below its minimum stay on record as holding all commits.
    KeepEligible,
    /// That record is dropped as soon as the high watermark can move again.
    ExpireEligible,
    /// A broker that did not shut down cleanly may have lost its tail, and is not trusted.
    DistrustUncleanRestart,
    /// A replica whose folder is gone or damaged no longer counts as holding anything.
    ForgetLostReplicas,
    /// A recovery waits for every replica that was last eligible.
    AwaitLastEligible,
    /// The log with the highest epoch, and then the highest offset, wins a recovery.
    LongestLogWins,
    /// A replica that was not last eligible wins a recovery only if its log can't be an abandoned branch.
    RefuseAbandonedBranch,
    /// A reassignment drops replicas only once those that stay make up the minimum ISR.
    CompleteAtMinIsr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    taken_out: u32,
}

impl Rules {
    pub const ALL: Self = Self { taken_out: 0 };

    #[must_use]
    pub const fn without(self, rule: Rule) -> Self {
        Self { taken_out: self.taken_out | 1 << rule as u32 }
    }

    pub const fn holds(self, rule: Rule) -> bool {
        self.taken_out & 1 << rule as u32 == 0
    }
}
