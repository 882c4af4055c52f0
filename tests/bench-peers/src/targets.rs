//! The ratios that `--check` holds watchkeep to.

use std::fmt;

use crate::{
    contender::Contender::{Compact, Floor, Kube, KubeTuned, Typed},
    data::Data,
    queue::{self, Backlog},
    results::{
        CPU, CPU_EACH, MEMORY, MEMORY_EACH, PER_CPU_SECOND, RELIST_DECODED, RELIST_PEAK, Results,
        Trial::{Large, Small, Updates},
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
    pub bound: Bound,
    /// One for each data set, or one alone if the data plays no part. `None` if it was not measured.
    pub figures: Vec<Option<f64>>,
}

impl Target {
    pub fn is_met(&self) -> bool {
        self.figures.iter().all(|figure| figure.is_some_and(|figure| self.bound.admits(figure)))
    }
}

pub fn all(results: &Results) -> Vec<Target> {
    use Bound::{AtLeast, AtMost, Under};

    let mut targets = Vec::new();
    let mut add = |what: String, bound, figure: &dyn Fn(Data) -> Option<f64>| {
        let figures = [Data::Copies, Data::Varied].map(figure).into();
        targets.push(Target { what, bound, figures });
    };
    for (name, trial, measure, ours, theirs, bound) in [
        ("First sync, memory", Large, MEMORY, Typed, Kube, AtMost(0.4)),
        ("First sync, CPU", Large, CPU, Typed, Kube, AtMost(0.65)),
        ("First sync, memory", Large, MEMORY, Typed, KubeTuned, Under(1.0)),
        ("First sync, CPU", Large, CPU, Typed, KubeTuned, Under(1.0)),
        ("First sync, wall", Large, WALL, Typed, Floor, AtMost(1.15)),
        ("First sync, memory", Large, MEMORY, Compact, Kube, AtMost(0.04)),
        ("First sync, CPU", Large, CPU, Compact, Kube, AtMost(0.75)),
        ("Updates per CPU second", Updates, PER_CPU_SECOND, Typed, Kube, AtLeast(1.5)),
    ] {
        add(format!("{name}: {ours} / {theirs}"), bound, &|data| {
            let median = |who| results.median(trial, data, who, measure);
            Some(median(ours)? / median(theirs)?)
        });
    }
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
    for backlog in Backlog::ALL {
        let [few, many] = queue::SIZES.map(|size| results.queue_spread(backlog, size));
        targets.push(Target {
            what: format!("10x the {}, CPU for each", backlog.label()),
            bound: AtMost(1.3),
            figures: vec![many.zip(few).map(|(many, few)| many.median / few.median)],
        });
    }
    targets
}
