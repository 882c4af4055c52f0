//! Runs a controller's syncs one at a time, for a test.

use std::{any::Any, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{task::unconstrained, time::Instant};
use tracing::Instrument;

use super::{Next, QueueKey, retries::Attempt, triggers::Trigger, worker::Workers};
use crate::{
    RecordedEvent, Result, SentWrite,
    cx::{Journal, Replacement},
};

/// One sync that a [`Stepper`](crate::Stepper) has run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    /// The controller's name.
    pub controller: String,
    /// The key, as it prints.
    pub key: String,
    /// What the sync returned. A [clean-up's](crate::CleanUp) delay shows as [`Next::After`].
    pub result: Result<Next>,
    /// The writes that it sent through its `Cx`, in order.
    pub writes: Vec<SentWrite>,
    /// The Events that it recorded.
    pub events: Vec<RecordedEvent>,
    pub(crate) replaced: Vec<Replacement>,
}

/// A controller with no workers.
pub(crate) trait Stepping: Send + Sync {
    /// Ends once the first triggers are in the queue.
    fn started(&self) -> BoxFuture<'_, ()>;

    /// `None` if the controller's keys are of another type.
    fn sync(self: Arc<Self>, key: &dyn Any) -> Option<BoxFuture<'static, Step>>;

    /// Syncs each key that is in the queue now.
    fn sync_queued(self: Arc<Self>) -> BoxFuture<'static, Vec<Step>>;

    /// Queues each key whose last sync asked for a later one, and tells whether there was any.
    fn fire_timers(&self) -> bool;

    /// The error of each key whose last sync failed, after the controller's name and the key.
    fn errors(&self) -> Vec<String>;
}

impl<Q: QueueKey> Stepping for Workers<Q> {
    fn started(&self) -> BoxFuture<'_, ()> {
        self.started.wait().map(drop).boxed()
    }

    fn sync(self: Arc<Self>, key: &dyn Any) -> Option<BoxFuture<'static, Step>> {
        let key: Q = key.downcast_ref::<Q>()?.clone();
        Some(async move { self.step(&key).await }.boxed())
    }

    fn sync_queued(self: Arc<Self>) -> BoxFuture<'static, Vec<Step>> {
        Box::pin(async move {
            let mut steps = Vec::new();
            for _ in 0..self.queue.len() {
                let Some(Some(work)) = unconstrained(self.queue.get()).now_or_never() else {
                    break;
                };
                steps.push(self.step(&work).await);
            }
            steps
        })
    }

    fn fire_timers(&self) -> bool {
        let mut timed = self.keys.all();
        timed.retain(|key| self.keys.update(key, |state| state.triggers.forget_timer()));
        timed.iter().for_each(|key| self.feed.add_as(key.clone(), Trigger::Timer));
        !timed.is_empty()
    }

    fn errors(&self) -> Vec<String> {
        let describe = |key: Q| {
            let error = self.keys.update(&key, |state| state.failures.last_error.clone())?;
            Some(format!("{} fails on {key}: {error}", self.name))
        };
        self.keys.all().into_iter().filter_map(describe).collect()
    }
}

impl<Q: QueueKey> Workers<Q> {
    /// A failed key is queued again at once. Delays and timers are left to the test.
    async fn step(&self, key: &Q) -> Step {
        let span = self.span(key, 1, self.keys.update(key, |state| state.triggers.began()));
        let journal = Arc::new(Mutex::new(Journal::whole()));
        let sync = self.run(key, Attempt::STEPPED, self.marks(key), None, journal.clone());
        let result = sync.instrument(span).await.outcome;
        self.keys.update(key, |state| {
            state.triggers.forget_timer();
            state.triggers.ended(
                Instant::now(),
                result.as_ref().ok().and_then(|it| it.delay()),
                None,
            );
            state.failures.last_error = result.as_ref().err().map(|error| error.to_string().into());
        });
        if result.as_ref().is_err_and(|error| !error.is_terminal()) {
            self.feed.add_as(key.clone(), Trigger::Retry);
        }
        let Journal { writes, events, replaced, .. } = std::mem::take(&mut *journal.lock());
        Step {
            controller: self.name.to_string(),
            key: key.to_string(),
            result,
            writes,
            events,
            replaced,
        }
    }
}
