//! A queue's time for each key. `go/queue.go` has client-go's side.

use std::thread;

use anyhow::Result;
use prometheus::Registry;
use tokio::task::JoinSet;
use watchkeep::{
    Key,
    workqueue::{Queue, QueueMetrics},
};

use crate::{checksum::Checksum, contender::Sample, usage::Meter};

/// How many keys are timed in one sample.
pub const TRIPS: usize = 400_000;
const CYCLED_KEYS: usize = 1000;
const PRODUCERS: usize = 2;
const WORKERS: usize = 8;

fn keys(count: usize) -> Vec<Key> {
    Vec::from_iter((0..count).map(|n| Key::new("default", &format!("pod-{n}"))))
}

/// How keys are added, got and finished.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Trip {
    Alone,
    /// The keys are distinct, so that deduplication saves no work.
    Contended,
}

impl Trip {
    pub const ALL: [Self; 2] = [Self::Alone, Self::Contended];

    pub fn label(self) -> &'static str {
        match self {
            Self::Alone => "one thread",
            Self::Contended => "2 producers and 8 workers",
        }
    }

    /// The subcommand, of this program and of the Go one.
    pub fn command(self) -> &'static str {
        match self {
            Self::Alone => "queue-alone",
            Self::Contended => "queue-contended",
        }
    }

    pub async fn run(self, count: usize) -> Result<Sample> {
        let metrics = QueueMetrics::register(&Registry::new())?;
        let queue = Queue::builder().metrics(&metrics, "bench").lanes().build();
        let keys = keys(if self == Self::Alone { CYCLED_KEYS } else { count });
        let mut workers = JoinSet::new();
        for queue in vec![queue.clone(); if self == Self::Alone { 0 } else { WORKERS }] {
            workers.spawn(async move {
                let mut got = 0;
                while queue.get().await.is_some() {
                    got += 1;
                }
                got
            });
        }
        let (meter, mut objects) = (Meter::start(None)?, 0);
        match self {
            Self::Alone => {
                for key in keys.iter().cycle().take(count) {
                    queue.add(key.clone());
                    objects += usize::from(queue.get().await.is_some());
                }
            }
            Self::Contended => {
                thread::scope(|scope| {
                    for batch in keys.chunks(count.div_ceil(PRODUCERS).max(1)) {
                        scope.spawn(|| batch.iter().for_each(|key| queue.add(key.clone())));
                    }
                });
                queue.shut_down();
                objects = workers.join_all().await.into_iter().sum();
            }
        }
        let checksum = Checksum { objects, ..Checksum::default() };
        Ok(Sample { cost: meter.stop()?, checksum, ..Sample::default() })
    }
}
