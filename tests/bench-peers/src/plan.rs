//! Who does which work, and on which objects.

use clap::{Args, ValueEnum, value_parser};

use crate::{
    contender::Contender::{self, *},
    data::{Data, Set},
    results::Trial,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Work {
    /// The first sync of Pods, and one read of each.
    FirstSync,
    Relist,
    /// The first sync of five times the varied Pods. It runs only if it is named here.
    Huge,
    /// Repeated lists and gets.
    Reads,
    /// The CPU time for a flood of updates.
    Updates,
    /// The time from a write to its sync.
    Latency,
    /// The first sync of custom resources, and one read of each.
    Custom,
    Controller,
    Queue,
}

#[derive(Args)]
pub struct Plan {
    /// How often each contender does each piece of work.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,
    /// Updates in a run. No Pod of the small set gets more than one.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    pub updates: u32,
    /// Updates sent in a second while the latency is measured. The server must keep up.
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..))]
    pub rate: u32,
    /// Only this work. Default: all but `huge`.
    #[arg(long, value_delimiter = ',', global = true)]
    work: Vec<Work>,
    /// Only these contenders, in all the work that they can do. Default: those that a target or a table needs.
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Only this set of Pods. Default: both.
    #[arg(long, global = true)]
    data: Option<Data>,
}

/// One trial on one set, and who takes part.
pub struct Heat {
    pub trial: Trial,
    pub set: Set,
    pub field: Vec<Contender>,
}

impl Plan {
    pub fn has(&self, work: Work) -> bool {
        (self.work.is_empty() && work != Work::Huge) || self.work.contains(&work)
    }

    /// Whether `who` does `work`.
    pub fn enters(&self, work: Work, who: Contender) -> bool {
        let (usual, on_request): (&[_], &[_]) = match work {
            Work::FirstSync => (Contender::value_variants(), &[]),
            Work::Relist => (&[Kube, Watchkeep], &[]),
            Work::Huge => (&[Watchkeep], &[]),
            Work::Reads => (&[Watchkeep, Decoded], &[]),
            Work::Updates | Work::Latency => (&[ClientGo, Kube, Watchkeep], &[KubeTuned, Decoded]),
            Work::Custom => (&[ClientGo, Watchkeep], &[ClientGoList]),
            Work::Controller => (&[ControllerRuntime, Watchkeep], &[]),
            Work::Queue => (&[ClientGo, Watchkeep], &[]),
        };
        let named = self.contenders.contains(&who);
        let wanted = if usual.contains(&who) {
            named || self.contenders.is_empty()
        } else {
            named && on_request.contains(&who)
        };
        wanted && self.has(work)
    }

    /// All the work that needs a server. The controller's is last, as it leaves the server with most to tidy.
    pub fn heats(&self, pods: usize) -> Vec<Heat> {
        let mut heats = Vec::new();
        let mut add = |trial, data, size, work: &[Work]| {
            let mut field = Contender::value_variants().to_vec();
            field.retain(|&who| work.iter().any(|&work| self.enters(work, who)));
            if !field.is_empty() {
                heats.push(Heat { trial, set: Set { data, size }, field });
            }
        };
        for data in Data::PODS.into_iter().filter(|&data| self.data.is_none_or(|only| only == data))
        {
            let huge = if data == Data::Varied { &[Work::Huge][..] } else { &[] };
            add(Trial::Large, data, pods, &[&[Work::FirstSync, Work::Relist], huge].concat());
            add(Trial::Huge, data, pods * 5, huge);
            add(Trial::Reads, data, pods / 10, &[Work::Reads]);
            add(Trial::Updates, data, pods / 10, &[Work::Updates]);
            add(Trial::Latency, data, pods / 10, &[Work::Latency]);
        }
        add(Trial::Custom, Data::Apps, pods, &[Work::Custom]);
        add(Trial::Controller, Data::Apps, pods / 4, &[Work::Controller]);
        heats
    }

    pub fn sets(&self, pods: usize) -> Vec<Set> {
        let mut sets = Vec::from_iter(self.heats(pods).iter().map(|heat| heat.set));
        sets.dedup();
        sets
    }

    pub fn needs_go(&self) -> bool {
        let mut peers = Contender::value_variants().iter().filter(|who| who.is_go());
        peers.any(|&who| Work::value_variants().iter().any(|&work| self.enters(work, who)))
    }
}
