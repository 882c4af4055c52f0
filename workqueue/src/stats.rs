//! A queue's statistics. They are plain numbers under the queue's lock, so updating them needs no atomics.

use std::collections::BTreeMap;

/// The buckets' upper bounds are the powers of ten from 10 ns to 1000 s.
const BOUNDS: usize = 12;

fn seconds(nanoseconds: u128) -> f64 {
    nanoseconds as f64 / 1e9
}

#[derive(Clone, Default)]
pub(crate) struct Histogram {
    /// Not cumulative. The last bucket counts the values above every bound.
    buckets: [u64; BOUNDS + 1],
    nanoseconds: u128,
}

impl Histogram {
    pub fn observe(&mut self, nanoseconds: u64) {
        // Less one, because a bucket includes its bound.
        let bucket = nanoseconds.saturating_sub(1).checked_ilog10().unwrap_or(0) as usize;
        self.buckets[bucket.min(BOUNDS)] += 1;
        self.nanoseconds += u128::from(nanoseconds);
    }

    pub fn sum(&self) -> f64 {
        seconds(self.nanoseconds)
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = (1..=BOUNDS as u32).map(|power| seconds(10u128.pow(power)));
        bounds.zip(self.buckets).scan(0, |total, (bound, count)| {
            *total += count;
            Some((bound, *total))
        })
    }

    fn merge(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(ours, theirs)| *ours += theirs);
        self.nanoseconds += other.nanoseconds;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound() {
        let mut histogram = Histogram::default();
        for nanoseconds in [0, 10, 11, 1_000_000_000_000, 1_000_000_000_001, u64::MAX] {
            histogram.observe(nanoseconds);
        }
        let (bounds, counts): (Vec<_>, Vec<_>) = histogram.cumulative().unzip();
        assert_eq!(bounds, [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3]);
        assert_eq!(
            (&counts[..], histogram.count()),
            (&[2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4][..], 6)
        );
    }
}
