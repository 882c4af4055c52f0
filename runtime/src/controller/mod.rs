//! Controllers: each has triggers that add keys to a queue, and workers that sync those keys.

mod builder;
mod census;
mod directory;
mod explain;
mod feed;
mod fights;
mod history;
mod keys;
mod marks;
mod metrics;
mod object;
mod readers;
mod report;
mod retries;
mod rights;
mod run;
mod self_triggers;
mod split;
mod stepping;
mod subject;
mod sync;
mod tracked_reads;
mod triggers;
mod versions;
mod worker;

use std::{fmt::Display, hash::Hash, time::Duration};

use watchkeep_informer::Key;

#[cfg(feature = "webhooks")]
pub(crate) use self::builder::call_once;
pub use self::{
    builder::{Controller, Primary},
    feed::{Feed, Watch},
    object::{ObjectController, ObjectCx},
    run::Runnable,
    stepping::Step,
    versions::Versions,
};
pub(crate) use self::{
    directory::{Directory, Entry},
    metrics::ControllerMetrics,
    report::QueueReport,
    rights::{KeepsStatus, Rights},
    run::{Environment, Running},
    stepping::Stepping,
};
use crate::{Cx, Result};

/// What a controller's queue holds: [`Key`] by default. It is printed in logs and on the debug page.
pub trait QueueKey: Clone + Eq + Hash + Display + Send + Sync + 'static {}

impl<Q: Clone + Eq + Hash + Display + Send + Sync + 'static> QueueKey for Q {}

/// What should follow a sync that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// Schedules nothing. An earlier sync's [`After`](Self::After) still takes effect, as in controller-runtime.
    Done,
    /// Syncs again after this time, or sooner if the key is triggered. Zero means [`Done`](Self::Done).
    After(Duration),
}

impl Next {
    fn delay(self) -> Option<Duration> {
        match self {
            Self::After(delay) if !delay.is_zero() => Some(delay),
            _ => None,
        }
    }
}

/// What happens to a key whose sync keeps failing, in place of [the default](Controller::retry). Each retry waits longer
/// than the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// After one more failure in a row than this, the key is logged, counted in `workqueue_drops_total` and dropped.
    /// A failure counts whatever started its sync, and only a trigger brings a dropped key back.
    DropAfter(u32),
    /// It is retried until it succeeds.
    Forever,
}

/// A sync that has state. Pass it to [`Controller::sync_with`].
pub trait Syncer<Q = Key>: Send + Sync + 'static {
    /// Reconciles `key`. It is cancelled at the sync timeout, at the shutdown deadline, or when leadership is lost.
    fn sync(&self, key: Q, cx: Cx) -> impl Future<Output = Result<Next>> + Send;
}
