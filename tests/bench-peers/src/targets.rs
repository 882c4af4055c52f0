//! The figures that `--check` holds watchkeep to.

use std::fmt;

use crate::{
    contender::Contender::{ClientGo, ControllerRuntime, Decoded, Kube, Watchkeep},
    data::Data,
    plan::{Plan, Work},
    queue::Trip,
    results::{
        CPU, CPU_EACH, HOT_GET, LIST, MEMORY, P99, PER_CPU_SECOND, REQUESTS, Results, SERVER_CPU,
        Trial, WALL,
    },
};

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
}

impl Bound {
    pub fn admits(self, figure: f64) -> bool {
        match self {
            Self::AtMost(bound) => figure <= bound,
            Self::Under(bound) => figure < bound,
            Self::AtLeast(bound) => figure >= bound,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(bound) => write!(f, "≤ {bound}"),
            Self::Under(bound) => write!(f, "< {bound}"),
            Self::AtLeast(bound) => write!(f, "≥ {bound}"),
        }
    }
}

pub struct Target {
    pub what: String,
    pub bound: Bound,
    /// One for each set of Pods, or one alone. `None` if it was not measured.
    pub figures: Vec<Option<f64>>,
}

impl Target {
    pub fn is_met(&self) -> bool {
        self.figures.iter().all(|figure| figure.is_some_and(|value| self.bound.admits(value)))
    }
}

/// The targets of the work in `plan`.
pub fn of(plan: &Plan, results: &Results) -> Vec<Target> {
    use Bound::{AtLeast, AtMost, Under};

    let mut targets = Vec::new();
    let mut add = |work, what, bound, figures| {
        targets.extend(plan.has(work).then_some(Target { what, bound, figures }));
    };
    let (pods, apps) = (&Data::PODS[..], &[Data::Apps][..]);
    let first_sync = ("First sync", Work::FirstSync, Trial::Large, pods);
    let updates = ("Updates", Work::Updates, Trial::Updates, pods);
    let reads = ("Repeated reads", Work::Reads, Trial::Reads, pods);
    let custom = ("Custom resources", Work::Custom, Trial::Custom, apps);
    let whole = ("Whole controller", Work::Controller, Trial::Controller, apps);
    for ((title, work, trial, sets), name, measure, peer, bound) in [
        (first_sync, "memory", MEMORY, ControllerRuntime, AtMost(0.15)),
        (first_sync, "CPU", CPU, ClientGo, AtMost(0.6)),
        (first_sync, "wall", WALL, ClientGo, AtMost(0.85)),
        (updates, "per CPU second", PER_CPU_SECOND, ClientGo, AtLeast(1.3)),
        (reads, "list", LIST, Decoded, AtMost(1.2)),
        (reads, "get", HOT_GET, Decoded, AtMost(1.2)),
        (custom, "CPU", CPU, ClientGo, AtMost(0.3)),
        (custom, "memory", MEMORY, ClientGo, AtMost(0.3)),
        (whole, "memory", MEMORY, ControllerRuntime, AtMost(0.4)),
        (whole, "CPU", CPU, ControllerRuntime, AtMost(0.5)),
        (whole, "wall", WALL, ControllerRuntime, AtMost(1.0)),
        (whole, "server's CPU", SERVER_CPU, ControllerRuntime, AtMost(1.0)),
        (whole, "requests", REQUESTS, ControllerRuntime, AtMost(1.0)),
    ] {
        let ratio = |&data| {
            let median = |who| results.median(trial, data, who, measure);
            Some(median(Watchkeep)? / median(peer)?)
        };
        add(work, format!("{title}, {name} / {peer}"), bound, sets.iter().map(ratio).collect());
    }

    let latency = |&data| {
        let p99 = |who| results.median(Trial::Latency, data, who, P99);
        Some(p99(Watchkeep)? / p99(ClientGo)?.min(p99(Kube)?))
    };
    let what = "Write to sync, 99th percentile / the best peer".into();
    add(Work::Latency, what, AtMost(1.0), pods.iter().map(latency).collect());

    let varied = |trial, measure| results.median(trial, Data::Varied, Watchkeep, measure);
    let (peak, each) = (varied(Trial::Huge, MEMORY), varied(Trial::Huge, CPU_EACH));
    add(Work::Huge, "Five times the Pods, peak in MiB".into(), AtMost(256.0), vec![peak]);
    let growth = each.zip(varied(Trial::Large, CPU_EACH)).map(|(huge, large)| huge / large);
    let what = "Five times the Pods, CPU for each / that in the first sync".into();
    add(Work::Huge, what, AtMost(1.2), vec![growth]);

    for trip in Trip::ALL {
        let [ours, theirs] = [Watchkeep, ClientGo].map(|who| results.trip_spread(trip, who));
        let ratio = ours.zip(theirs).map(|(ours, theirs)| ours.median / theirs.median);
        add(Work::Queue, format!("Queue, {} / {ClientGo}", trip.label()), Under(1.0), vec![ratio]);
    }
    targets
}
