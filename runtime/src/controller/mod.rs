//! Triggers, a queue and workers.

mod builder;
mod feed;
mod journal;
mod metrics;
mod run;
mod worker;

use std::{fmt::Display, hash::Hash, time::Duration};

use watchkeep_informer::Key;

pub use self::{
    builder::{Controller, Primary},
    feed::{Feed, Watch},
    run::Runnable,
};
pub(crate) use self::{
    journal::QueueReport,
    metrics::ControllerMetrics,
    run::{Running, Surroundings},
};
use crate::{Cx, Result};

/// What a controller's queue holds: [`Key`] by default. It is printed in logs and on the debug page.
pub trait QueueKey: Clone + Eq + Hash + Display + Send + Sync + 'static {}

impl<Q: Clone + Eq + Hash + Display + Send + Sync + 'static> QueueKey for Q {}

/// What should follow a sync that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// Nothing, until the next trigger.
    Done,
    /// Another sync after this time, or at a trigger before then. Zero means [`Done`](Self::Done).
    After(Duration),
}

/// What happens to a key whose sync keeps failing. Each retry waits longer than the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// After this many retries the key is logged, counted in `workqueue_drops_total` and dropped. Its next
    /// trigger starts afresh. The default is 30, which makes 31 attempts.
    DropAfter(u32),
    /// It is retried until it succeeds.
    Forever,
}

/// A sync that has state. Pass it to [`Controller::sync_with`].
pub trait Syncer<Q = Key>: Send + Sync + 'static {
    /// Brings the world in line with what `key` asks for.
    ///
    /// It is cancelled if it overruns the sync timeout or the shutdown deadline, or leadership is lost.
    fn sync(&self, key: Q, cx: Cx) -> impl Future<Output = Result<Next>> + Send;
}
