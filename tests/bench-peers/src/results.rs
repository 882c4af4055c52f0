//! The samples of all runs, and their medians.

use std::collections::BTreeMap;

use crate::{
    contender::{Contender, Sample},
    data::Data,
    queue::Trip,
};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Trial {
    /// The first sync of the large set, and perhaps a relist.
    Large,
    /// The first sync of five times the large set.
    Huge,
    Reads,
    Updates,
    Latency,
    /// The first sync of custom resources.
    Custom,
    /// A whole controller, from its start until it has converged.
    Controller,
}

#[derive(Default)]
pub struct Results {
    pub pods: usize,
    pub samples: BTreeMap<(Trial, Data, Contender), Vec<Sample>>,
    /// Seconds for each key.
    pub trips: BTreeMap<(Trip, Contender), Vec<f64>>,
    /// The machine's load average after each run.
    pub loads: Vec<f64>,
}

/// Reads one number from a sample that has it.
pub type Measure = fn(&Sample) -> Option<f64>;

pub const WALL: Measure = |sample| Some(sample.cost.wall);
pub const CPU: Measure = |sample| Some(sample.cost.cpu);
pub const MEMORY: Measure = |sample| Some(sample.cost.memory_peak);
pub const SERVER_CPU: Measure = |sample| sample.cost.server_cpu;
pub const REQUESTS: Measure = |sample| sample.requests;
pub const CPU_EACH: Measure = |sample| Some(sample.cost.cpu / sample.checksum.objects as f64);
pub const PER_CPU_SECOND: Measure = |sample| CPU_EACH(sample).map(f64::recip);
pub const LIST: Measure = |sample| Some(sample.reads?.list);
pub const HOT_GET: Measure = |sample| Some(sample.reads?.get);
pub const P99: Measure = |sample| Some(sample.delays?.p99);

#[derive(Clone, Copy)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (least, most) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { least, median, most })
    }
}

impl Results {
    pub fn spread(&self, trial: Trial, data: Data, who: Contender, of: Measure) -> Option<Spread> {
        Spread::of(self.samples.get(&(trial, data, who))?.iter().filter_map(of))
    }

    pub fn median(&self, trial: Trial, data: Data, who: Contender, of: Measure) -> Option<f64> {
        Some(self.spread(trial, data, who, of)?.median)
    }

    pub fn trip_spread(&self, trip: Trip, who: Contender) -> Option<Spread> {
        Spread::of(self.trips.get(&(trip, who))?.iter().copied())
    }
}
