//! The state of each scope on this replica, for the metrics and the debug pages.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus::{
    IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    core::{Collector, Desc},
    proto::MetricFamily,
};
use watchkeep_informer::untyped::AnyInformer;

use super::slots::{Phase, Slots};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    /// Its set-up has not ended.
    Starting,
    /// It waits for a cache.
    Waiting,
    Running,
    Failed,
}

impl State {
    const ALL: [Self; 4] = [Self::Starting, Self::Waiting, Self::Running, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Failed => "failed",
        }
    }
}

pub(crate) struct Report {
    pub set: Arc<str>,
    pub name: Arc<str>,
    pub state: State,
    pub error: Option<String>,
    /// The caches that have not been filled, or are failing.
    pub caches: Vec<AnyInformer>,
}

impl Report {
    fn new(set: &Arc<str>, name: Arc<str>, phase: Phase) -> Option<Self> {
        let (state, contents, error) = match phase {
            Phase::Elsewhere => return None,
            Phase::Changed => (State::Starting, None, None),
            Phase::SettingUp(contents) => (State::Starting, contents.upgrade(), None),
            Phase::Started(contents) => (State::Running, contents.upgrade(), None),
            Phase::Failed(error) => (State::Failed, None, Some(error)),
        };
        let mut caches = contents.map(|contents| contents.lock().caches()).unwrap_or_default();
        caches.retain(|cache| {
            cache.reports().iter().any(|watch| !watch.status.is_synced() && !watch.is_absent)
        });
        let waits = state == State::Running && !caches.is_empty();
        let state = if waits { State::Waiting } else { state };
        Some(Self { set: set.clone(), name, state, error, caches })
    }
}

type Sets = Vec<(Arc<str>, Weak<Slots>)>;

/// Reports on the sets of one manager. The gauge is computed at each scrape.
#[derive(Clone)]
pub(crate) struct ScopeReports {
    sets: Arc<Mutex<Sets>>,
    states: IntGaugeVec,
    failures: IntCounterVec,
}

impl ScopeReports {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let states = Opts::new("watchkeep_scopes", "Scopes on this replica, by state.");
        let reports = Self {
            sets: Arc::default(),
            states: IntGaugeVec::new(states, &["set", "state"])?,
            failures: prometheus::register_int_counter_vec_with_registry!(
                "watchkeep_scope_failures_total",
                "Scopes that ended because their set-up failed or a task panicked.",
                &["set"],
                registry
            )?,
        };
        registry.register(Box::new(reports.clone()))?;
        Ok(reports)
    }

    /// Returns the set's counter of failures.
    pub(super) fn add(&self, set: &Arc<str>, slots: &Arc<Slots>) -> IntCounter {
        self.sets.lock().push((set.clone(), Arc::downgrade(slots)));
        self.failures.with_label_values(&[&**set])
    }

    /// Waits until the scopes of each set have left [`State::Starting`]. The sync timeout ends each set-up.
    pub async fn set_up(&self) {
        let sets = Vec::from_iter(self.sets.lock().iter().filter_map(|(_, slots)| slots.upgrade()));
        for slots in sets {
            slots.set_up().await;
        }
    }

    pub fn all(&self) -> Vec<Report> {
        reports(&self.sets.lock())
    }
}

fn reports(sets: &Sets) -> Vec<Report> {
    let of_sets = sets.iter().flat_map(|(set, slots)| {
        let phases = slots.upgrade().into_iter().flat_map(|slots| slots.phases());
        phases.filter_map(move |(name, phase)| Report::new(set, name, phase))
    });
    of_sets.collect()
}

impl Collector for ScopeReports {
    fn desc(&self) -> Vec<&Desc> {
        self.states.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let sets = self.sets.lock();
        let reports = reports(&sets);
        for (set, _) in sets.iter() {
            for state in State::ALL {
                let count = reports.iter().filter(|one| one.set == *set && one.state == state);
                self.states.with_label_values(&[&**set, state.name()]).set(count.count() as i64);
            }
        }
        self.states.collect()
    }
}
