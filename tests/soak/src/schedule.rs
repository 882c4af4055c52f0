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
    DeletePod,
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
}

impl Fault {
    pub fn ends_a_replica(self) -> bool {
        matches!(
            self,
            Self::Terminate | Self::Kill | Self::Freeze | Self::DeletePod | Self::Rollout
        )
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
            Self::DeletePod => "leader's Pod deleted",
            Self::Rollout => "rollout",
            Self::Drop => "forced drop",
            Self::Rights => "rights withdrawn",
            Self::Answer(code) => return write!(f, "HTTP {code}"),
            Self::Slow => "slow connections",
            Self::Cut => "cut connections",
            Self::Silence => "silent connections",
            Self::Expire => "410 Gone",
            Self::Restart => "API server restart",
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

/// Deals faults from a shuffled deck, so that each comes once before any comes twice.
pub struct Schedule {
    rng: Rng,
    faults: Vec<Fault>,
    deck: Vec<Fault>,
}

impl Schedule {
    pub fn new(seed: u32, faults: &[Fault]) -> Self {
        let mut schedule =
            Self { rng: Rng::with_seed(seed.into()), faults: faults.into(), deck: Vec::new() };
        schedule.shuffle();
        // Even the shortest run must see a drop.
        schedule.deck.sort_by_key(|&fault| fault == Fault::Drop);
        schedule
    }

    pub fn spare_replicas(&mut self) {
        self.faults.retain(|fault| !fault.ends_a_replica());
        self.deck.retain(|fault| !fault.ends_a_replica());
    }

    pub fn bout(&mut self) -> [Round; 2] {
        let mut rounds = [self.round(), self.round()];
        rounds.sort_by_key(|round| round.fault);
        rounds
    }

    fn round(&mut self) -> Round {
        if self.deck.is_empty() {
            self.shuffle();
        }
        let fault = self.deck.pop().expect("every rig has faults");
        let side =
            if self.rng.u8(..3) == 0 && fault.has_sides() { Side::Admin } else { Side::Local };
        Round { fault, side, rng: self.rng.fork() }
    }

    fn shuffle(&mut self) {
        self.deck = self.faults.clone();
        self.rng.shuffle(&mut self.deck);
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
