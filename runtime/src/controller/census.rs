//! Counts a controller's objects by condition, for `watchkeep_objects`.

use std::time::Duration;

use kube::core::ObjectMeta;
use parking_lot::Mutex;
use prometheus::IntGauge;
use watchkeep_informer::{Event, Object, Registration, Source};

use super::{marks::Marks, metrics::Series};
use crate::{
    conditions::ConditionStatus,
    status::{PAUSED, READY, RECONCILING, STALLED, Status},
};

/// Each condition and status. A controller that keeps no status has only the first.
const SERIES: [(&str, &str); 6] = [
    (PAUSED, "True"),
    (READY, "True"),
    (READY, "False"),
    (READY, "Unknown"),
    (RECONCILING, "True"),
    (STALLED, "True"),
];

/// Which of the `SERIES` count an object.
pub(super) struct Counted([bool; SERIES.len()]);

impl Counted {
    /// A condition about an earlier generation says nothing.
    pub fn of(meta: &ObjectMeta, status: Option<&Status>) -> Self {
        let is = |type_, wanted| {
            let condition = status.and_then(|status| status.conditions.get(type_));
            condition
                .is_some_and(|it| it.observed_generation == meta.generation && it.status == wanted)
        };
        let (ready, unready) =
            (is(READY, ConditionStatus::True), is(READY, ConditionStatus::False));
        let [reconciling, stalled] =
            [RECONCILING, STALLED].map(|type_| is(type_, ConditionStatus::True));
        Self([Marks::of(meta).is_paused, ready, unready, !ready && !unready, reconciling, stalled])
    }
}

/// Keeps the counts current, and takes them out of the gauge when it is dropped.
pub(super) struct Census {
    _registration: Registration,
}

struct Added {
    series: Vec<IntGauge>,
    /// The controllers of several scopes may share a series.
    counts: [i64; SERIES.len()],
}

impl Added {
    fn add(&mut self, Counted(counted): Counted, sign: i64) {
        for ((series, count), _) in
            self.series.iter().zip(&mut self.counts).zip(counted).filter(|(_, is)| *is)
        {
            series.add(sign);
            *count += sign;
        }
    }
}

impl Drop for Added {
    fn drop(&mut self) {
        self.series.iter().zip(self.counts).for_each(|(series, count)| series.sub(count));
    }
}

impl Census {
    pub fn new<K: Object>(
        metrics: &Series,
        source: &Source<K>,
        has_status: bool,
        count: fn(&K) -> Counted,
    ) -> Self {
        let kind = &source.informer().resource().kind;
        let series = SERIES.iter().take(if has_status { SERIES.len() } else { 1 });
        let series = series.map(|(condition, status)| metrics.objects(kind, condition, status));
        let added = Mutex::new(Added { series: series.collect(), counts: Default::default() });
        let every_change = source.clone().resync(Duration::ZERO).when(|_, _| true);
        // An object that turns unreadable counts as its last readable version did.
        let _registration = every_change.on_event(move |event| {
            let (old, new) = match event {
                Event::Added { object, .. } => (None, Some(object)),
                Event::Updated { old, new, .. } => (Some(old), Some(new)),
                Event::Deleted { object, .. } => (Some(object), None),
                _ => (None, None),
            };
            let mut added = added.lock();
            new.into_iter().for_each(|object| added.add(count(object), 1));
            old.into_iter().for_each(|object| added.add(count(object), -1));
        });
        Self { _registration }
    }
}
