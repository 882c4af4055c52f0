//! How a queue's cost for each key grows with the number of keys.

use std::{hint::black_box, time::Duration};

use anyhow::Result;
use prometheus::Registry;
use watchkeep::{
    Key,
    workqueue::{Queue, QueueMetrics},
};

use crate::usage::cpu;

pub const SIZES: [usize; 2] = [2_000, 20_000];
/// How many keys are timed in one sample, whatever the size.
const TRIPS: usize = 400_000;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Backlog {
    Keys,
    Delays,
}

impl Backlog {
    pub const ALL: [Self; 2] = [Self::Keys, Self::Delays];

    pub fn label(self) -> &'static str {
        match self {
            Self::Keys => "waiting keys",
            Self::Delays => "pending delays",
        }
    }

    /// CPU seconds for each key, to fill a new queue with `size` keys and empty it again.
    pub async fn cost(self, size: usize) -> Result<f64> {
        let keys = Vec::from_iter((0..size).map(|n| Key::new("default", &format!("pod-{n}"))));
        let metrics = QueueMetrics::register(&Registry::new())?;
        let mut rng = fastrand::Rng::with_seed(0);
        let began = cpu()?;
        for _ in 0..TRIPS / size {
            let queue = Queue::builder().metrics(&metrics, "bench").lanes().build();
            if self == Self::Delays {
                for key in &keys {
                    queue.add_after(key.clone(), HOUR + HOUR.mul_f64(rng.f64()));
                }
            }
            for key in &keys {
                match self {
                    Self::Keys => queue.add(key.clone()),
                    // This replaces the long delay, and is due at once.
                    Self::Delays => queue.add_after(key.clone(), Duration::from_nanos(1)),
                }
            }
            for _ in &keys {
                drop(black_box(queue.get().await));
            }
        }
        Ok((cpu()? - began) / TRIPS as f64)
    }
}
