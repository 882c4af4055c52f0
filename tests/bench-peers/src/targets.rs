//! The ratios that `--check` holds watchkeep to.

use std::fmt;

use crate::{
    contender::Contender::{
        ClientGo, ClientGoList, Compact, ControllerRuntime, Floor, Kube, KubeTuned, Typed,
    },
    data::Data,
    queue::{self, Backlog, Trip},
    results::{
        CPU, CPU_EACH, MEMORY, MEMORY_EACH, PER_CPU_SECOND, RELIST_DECODED, RELIST_PEAK, REQUESTS,
        Results, Spread,
        Trial::{Controller, Custom, Large, Small, Updates},
        WALL,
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
    /// One for each set of Pods, or one alone if they play no part.
    pub figures: Vec<Figure>,
}

pub struct Figure {
    pub bound: Bound,
    /// `None` if it was not measured.
    pub value: Option<f64>,
}

impl Figure {
    pub fn is_met(&self) -> bool {
        self.value.is_some_and(|value| self.bound.admits(value))
    }
}

impl Target {
    pub fn is_met(&self) -> bool {
        self.figures.iter().all(Figure::is_met)
    }

    fn on_pods(what: String, bounds: [Bound; 2], value: impl Fn(Data) -> Option<f64>) -> Self {
        let figures = Data::PODS.into_iter().zip(bounds);
        Self {
            what,
            figures: figures.map(|(data, bound)| Figure { bound, value: value(data) }).collect(),
        }
    }

    fn single(what: String, bound: Bound, value: Option<f64>) -> Self {
        Self { what, figures: vec![Figure { bound, value }] }
    }
}

pub fn all(results: &Results) -> Vec<Target> {
    use Bound::{AtLeast, AtMost, Under};

    let mut targets = Vec::new();
    let ratio = |trial, data, measure, ours, theirs| {
        let median = |who| results.median(trial, data, who, measure);
        Some(median(ours)? / median(theirs)?)
    };
    let (wall, cpu, memory) = (
        ("First sync, wall", Large, WALL),
        ("First sync, CPU", Large, CPU),
        ("First sync, memory", Large, MEMORY),
    );
    let updates = ("Updates per CPU second", Updates, PER_CPU_SECOND);
    for ((name, trial, measure), ours, theirs, bounds) in [
        (wall, Typed, ClientGo, [AtMost(0.75); 2]),
        (cpu, Typed, ClientGo, [AtMost(0.55); 2]),
        (wall, Typed, ClientGoList, [AtMost(1.0); 2]),
        (cpu, Typed, ClientGoList, [AtMost(0.9); 2]),
        (memory, Typed, ClientGoList, [AtMost(0.95); 2]),
        (wall, Compact, ClientGo, [AtMost(0.65); 2]),
        (cpu, Compact, ClientGo, [AtMost(0.4); 2]),
        (wall, Compact, ClientGoList, [AtMost(0.9); 2]),
        (cpu, Compact, ClientGoList, [AtMost(0.65); 2]),
        (memory, Compact, ClientGoList, [AtMost(0.1); 2]),
        (updates, Typed, ClientGo, [AtLeast(1.3); 2]),
        // k8s-openapi's structs alone take 0.4 on the varied Pods.
        (memory, Typed, Kube, [AtMost(0.4), AtMost(0.42)]),
        (cpu, Typed, Kube, [AtMost(0.65); 2]),
        (memory, Typed, KubeTuned, [Under(1.0); 2]),
        (cpu, Typed, KubeTuned, [Under(1.0); 2]),
        (wall, Typed, Floor, [AtMost(1.15); 2]),
        (memory, Compact, Kube, [AtMost(0.04); 2]),
        (cpu, Compact, Kube, [AtMost(0.75); 2]),
        (updates, Typed, Kube, [AtLeast(1.5); 2]),
    ] {
        let what = format!("{name}: {ours} / {theirs}");
        targets
            .push(Target::on_pods(what, bounds, |data| ratio(trial, data, measure, ours, theirs)));
    }
    let mut add = |what, bound, value: &dyn Fn(Data) -> Option<f64>| {
        targets.push(Target::on_pods(what, [bound; 2], value));
    };
    for who in [Typed, Compact] {
        add(format!("Relist, peak / memory before: {who}"), Under(1.1), &|data| {
            results.median(Large, data, who, RELIST_PEAK)
        });
        add(format!("Relist, objects decoded: {who}"), AtMost(0.0), &|data| {
            Some(results.spread(Large, data, who, RELIST_DECODED)?.most)
        });
        for (name, measure) in [("CPU", CPU_EACH), ("memory", MEMORY_EACH)] {
            add(format!("10x the Pods, {name} for each: {who}"), AtMost(1.3), &|data| {
                let median = |trial| results.median(trial, data, who, measure);
                Some(median(Large)? / median(Small)?)
            });
        }
    }
    for (name, trial, measure, theirs, bound) in [
        ("Custom resources, CPU", Custom, CPU, ClientGo, 0.5),
        ("Custom resources, memory", Custom, MEMORY, ClientGo, 0.8),
        ("Whole controller, CPU", Controller, CPU, ControllerRuntime, 0.5),
        ("Whole controller, memory", Controller, MEMORY, ControllerRuntime, 0.4),
        ("Whole controller, requests", Controller, REQUESTS, ControllerRuntime, 1.0),
    ] {
        let value = ratio(trial, Data::Apps, measure, Typed, theirs);
        targets.push(Target::single(format!("{name}: {Typed} / {theirs}"), AtMost(bound), value));
    }
    let between = |over: Option<Spread>, under: Option<Spread>| Some(over?.median / under?.median);
    for trip in Trip::ALL {
        let [ours, theirs] = [Typed, ClientGo].map(|who| results.trip_spread(trip, who));
        let what = format!("Queue, {}: {Typed} / {ClientGo}", trip.label());
        targets.push(Target::single(what, Under(1.0), between(ours, theirs)));
    }
    for backlog in Backlog::ALL {
        let [few, many] = queue::SIZES.map(|size| results.queue_spread(backlog, size));
        let what = format!("10x the {}, CPU for each", backlog.label());
        targets.push(Target::single(what, AtMost(1.3), between(many, few)));
    }
    targets
}
