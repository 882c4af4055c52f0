//! Which faults come when.

use std::fmt;

use fastrand::Rng;

use crate::api::Side;

/// Within a bout they come in this order, since a new leader would hide what a missed event did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Terminate,
    Kill,
    Freeze,
    Rollout,
    /// Withholds the ClusterOperator's status right until its key is dropped.
    Drop,
    Rights,
    Answer(u16),
    Slow,
    Cut,
    Silence,
    Expire,
    Restart,
    RestartEtcd,
}

impl Fault {
    pub fn ends_a_replica(self) -> bool {
        matches!(self, Self::Terminate | Self::Kill | Self::Freeze | Self::Rollout)
    }

    fn has_sides(self) -> bool {
        !self.ends_a_replica() && self != Self::Drop
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Terminate => "SIGTERM",
            Self::Kill => "SIGKILL",
            Self::Freeze => "SIGSTOP",
            Self::Rollout => "rollout",
            Self::Drop => "forced drop",
            Self::Rights => "rights withdrawn",
            Self::Answer(code) => return write!(f, "HTTP {code}"),
            Self::Slow => "slow connections",
            Self::Cut => "cut connections",
            Self::Silence => "silent connections",
            Self::Expire => "410 Gone",
            Self::Restart => "API server restart",
            Self::RestartEtcd => "etcd restart",
        })
    }
}

/// What the replicas with partitions go through, during a bout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PartitionFault {
    Join,
    Terminate,
    Kill,
    Freeze,
    CutOff,
    RolloutToAnotherCount,
    RolloutToOneLeaderAndBack,
    HandOverToAHeldBackWatch,
}

impl PartitionFault {
    /// `has_proxies` is whether a replica's watch can be held back.
    pub fn all(has_proxies: bool) -> Vec<Self> {
        let mut all = vec![Self::Join, Self::Terminate, Self::Kill, Self::Freeze, Self::CutOff];
        all.extend([Self::RolloutToAnotherCount, Self::RolloutToOneLeaderAndBack]);
        all.extend(has_proxies.then_some(Self::HandOverToAHeldBackWatch));
        all
    }

    /// Whether it leaves a Lease to run out, or replaces every replica.
    pub fn needs_a_short_lease(self) -> bool {
        matches!(self, Self::Kill | Self::RolloutToAnotherCount | Self::RolloutToOneLeaderAndBack)
    }
}

impl fmt::Display for PartitionFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Join => "two join and leave",
            Self::Terminate => "SIGTERM",
            Self::Kill => "SIGKILL",
            Self::Freeze => "SIGSTOP",
            Self::CutOff => "one is cut off",
            Self::RolloutToAnotherCount => "rollout to another number",
            Self::RolloutToOneLeaderAndBack => "rollout to one leader and back",
            Self::HandOverToAHeldBackWatch => "handover to a held-back watch",
        })
    }
}

/// One fault, and the churn that goes on under it.
#[derive(Debug, PartialEq)]
pub struct Round {
    pub fault: Fault,
    pub side: Side,
    /// Its own, so that what it draws does not depend on what earlier rounds drew.
    pub rng: Rng,
}

impl Round {
    pub fn name(&self) -> String {
        format!("{}{}", self.fault, if self.side == Side::Admin { " (admin)" } else { "" })
    }

    /// Whether the admin cluster's watches are lost, even the soak's own.
    pub fn restarts_admin(&self) -> bool {
        self.side == Side::Admin && matches!(self.fault, Fault::Restart | Fault::RestartEtcd)
    }
}

/// Deals faults in a random order, so that each comes once before any comes twice.
pub struct Deck<F> {
    all: Vec<F>,
    left: Vec<F>,
}

impl<F: Copy> Deck<F> {
    pub fn new(faults: &[F]) -> Self {
        Self { all: faults.into(), left: Vec::new() }
    }

    pub fn retain(&mut self, keep: fn(&F) -> bool) {
        self.all.retain(keep);
        self.left.retain(keep);
    }

    pub fn deal(&mut self, rng: &mut Rng) -> F {
        self.refill(rng);
        self.left.pop().expect("every rig has faults")
    }

    fn refill(&mut self, rng: &mut Rng) {
        if self.left.is_empty() {
            self.left = self.all.clone();
            rng.shuffle(&mut self.left);
        }
    }
}

pub struct Schedule {
    rng: Rng,
    deck: Deck<Fault>,
}

impl Schedule {
    pub fn new(seed: u32, faults: &[Fault]) -> Self {
        let (mut rng, mut deck) = (Rng::with_seed(seed.into()), Deck::new(faults));
        deck.refill(&mut rng);
        // Even the shortest run must see a drop.
        deck.left.sort_by_key(|&fault| fault == Fault::Drop);
        Self { rng, deck }
    }

    pub fn spare_replicas(&mut self) {
        self.deck.retain(|fault| !fault.ends_a_replica());
    }

    pub fn bout(&mut self) -> [Round; 2] {
        let mut rounds = [self.round(), self.round()];
        rounds.sort_by_key(|round| round.fault);
        rounds
    }

    fn round(&mut self) -> Round {
        let fault = self.deck.deal(&mut self.rng);
        let side =
            if self.rng.u8(..3) == 0 && fault.has_sides() { Side::Admin } else { Side::Local };
        Round { fault, side, rng: self.rng.fork() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAULTS: [Fault; 4] = [Fault::Kill, Fault::Drop, Fault::Cut, Fault::Slow];

    #[test]
    fn a_seed_replays_and_deals_each_fault_beginning_with_a_drop() {
        for seed in 0..20 {
            let deal = || {
                let mut schedule = Schedule::new(seed, &FAULTS);
                [schedule.bout(), schedule.bout()]
            };
            assert_eq!(deal(), deal());
            let faults = deal().map(|bout| bout.map(|round| round.fault));
            assert!(faults[0].contains(&Fault::Drop));
            assert!(FAULTS.iter().all(|fault| faults.as_flattened().contains(fault)));
        }
    }

    #[test]
    fn spared_replicas_are_never_ended() {
        let mut schedule = Schedule::new(1, &FAULTS);
        schedule.spare_replicas();
        assert!((0..20).flat_map(|_| schedule.bout()).all(|round| round.fault != Fault::Kill));
    }
}
