//! What a queue counts. These are plain numbers under the queue's own lock, so counting takes no atomics.

use std::collections::BTreeMap;
use std::time::Duration;

/// Upper bounds of the histogram buckets, in seconds.
const BOUNDS: [f64; 12] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3];

#[derive(Clone, Default)]
pub(crate) struct Histogram {
    /// Not cumulative. The last counts what exceeds every bound.
    buckets: [u64; BOUNDS.len() + 1],
    pub sum: f64,
}

impl Histogram {
    pub fn observe(&mut self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        self.buckets[BOUNDS.iter().take_while(|bound| **bound < seconds).count()] += 1;
        self.sum += seconds;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Each bound, with the number of observations up to it.
    pub fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS.into_iter().zip(self.buckets).scan(0, |total, (bound, count)| {
            *total += count;
            Some((bound, *total))
        })
    }

    fn merge(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(ours, theirs)| *ours += theirs);
        self.sum += other.sum;
    }
}

#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub adds: u64,
    pub retries: u64,
    pub queue_duration: Histogram,
    pub work_duration: Histogram,
}

/// A queue's metrics at one moment.
#[derive(Default)]
pub(crate) struct Reading {
    pub totals: Totals,
    /// The number of dirty keys by the value of the `priority` label.
    pub depth: BTreeMap<&'static str, usize>,
    pub unfinished_seconds: f64,
    pub longest_running_seconds: f64,
}

impl Reading {
    pub fn merge(&mut self, other: Self) {
        self.totals.adds += other.totals.adds;
        self.totals.retries += other.totals.retries;
        self.totals.queue_duration.merge(&other.totals.queue_duration);
        self.totals.work_duration.merge(&other.totals.work_duration);
        for (priority, depth) in other.depth {
            *self.depth.entry(priority).or_default() += depth;
        }
        self.unfinished_seconds += other.unfinished_seconds;
        self.longest_running_seconds =
            self.longest_running_seconds.max(other.longest_running_seconds);
    }
}
