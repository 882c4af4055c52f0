//! Starts, restarts and ends the scope of one name.

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{join, join_all},
};
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;
use watchkeep_informer::untyped::AnyInformer;

use super::{
    Scope,
    handle::{Contents, Part, SetUp},
    slots::{Item, Phase, Slots},
};
use crate::{
    Connector, Error, Result, RunError, Runnable,
    controller::{Environment, Running},
    error::RetryPolicy,
    lease::Fence,
    partitions::{Partition, Permit, partition_of},
};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// How long running syncs and their Events may go on at a handover or a stop. Other scopes wait for them, so a silent
/// cluster's syncs cannot be given their whole timeout.
const GRACE: Duration = Duration::from_secs(5);

/// What the keepers of one set share.
pub(super) struct Shared {
    pub slots: Arc<Slots>,
    /// It has a gate only if the set is partitioned.
    pub environment: Environment,
    pub connector: Connector,
    pub failures: IntCounter,
}

pub(super) struct Keeper {
    shared: Arc<Shared>,
    name: Arc<str>,
    item: Item,
    place: Option<Place>,
    /// The wait after the next failure.
    delay: Duration,
    /// The informers of the manager's cluster, held through a restart so that they need not list again.
    kept: Vec<AnyInformer>,
}

/// The scope's partition.
struct Place {
    partition: Partition,
    openings: watch::Receiver<BTreeMap<Partition, u64>>,
    /// The opening as of the latest attempt to enter.
    seen: Option<u64>,
}

enum End {
    /// The item has changed or gone.
    Changed,
    /// The manager is stopping, or the partition has opened or closed.
    Moved,
    Failed(Error),
}

impl Keeper {
    pub fn new(shared: Arc<Shared>, name: Arc<str>, item: Item) -> Self {
        let place = shared.environment.gate.as_ref().map(|gate| Place {
            partition: partition_of(&name, gate.count()),
            openings: gate.openings(),
            seen: None,
        });
        Self { shared, name, item, place, delay: FIRST_DELAY, kept: Vec::new() }
    }

    /// Returns when the item has gone, or the manager has stopped.
    pub async fn run(mut self) {
        while let Some(set_up) = self.shared.slots.latest(&self.name, &mut self.item)
            && !self.shared.environment.stop.is_cancelled()
        {
            let retry = match self.enter() {
                Some(None) => {
                    self.kept.clear();
                    self.show(Phase::Elsewhere);
                    None
                }
                // Boxed, so that an item of another replica costs little.
                permit => match Box::pin(self.attempt(set_up, permit.flatten())).await {
                    End::Failed(error) => self.failed(&error),
                    End::Changed | End::Moved => {
                        self.delay = FIRST_DELAY;
                        continue;
                    }
                },
            };
            if timeout(retry.unwrap_or(Duration::MAX), self.interrupted()).await.is_ok() {
                self.delay = FIRST_DELAY;
            }
        }
    }

    /// `None` without partitions, and `Some(None)` if this replica does not hold the scope's.
    fn enter(&mut self) -> Option<Option<Permit>> {
        let (place, gate) = self.place.as_mut().zip(self.shared.environment.gate.as_ref())?;
        place.seen = place.openings.borrow_and_update().get(&place.partition).copied();
        Some(gate.enter(place.partition))
    }

    fn show(&self, phase: Phase) {
        self.shared.slots.enter(&self.name, &self.item, phase);
    }

    async fn interrupted(&mut self) -> End {
        let moved = async {
            let Some(Place { partition, openings, seen }) = &mut self.place else {
                return pending().await;
            };
            // It cannot fail, as the environment holds the gate.
            let _ = openings.wait_for(|open| open.get(partition) != seen.as_ref()).await;
        };
        tokio::select! {
            biased;
            _ = self.item.changed() => End::Changed,
            () = self.shared.environment.stop.cancelled() => End::Moved,
            () = moved => End::Moved,
        }
    }

    /// Runs the scope once. The permit keeps its partition from being handed over until all of it has ended.
    async fn attempt(&mut self, set_up: SetUp, permit: Option<Permit>) -> End {
        let fence = permit.as_ref().map(|permit| permit.fence().clone());
        let (mut run, scope) = Run::new(&self.shared, &self.name, fence.clone());
        let (shared, name, item) = (self.shared.clone(), self.name.clone(), self.item.clone());
        let (kept, began) = (std::mem::take(&mut self.kept), Instant::now());
        let serve = async {
            let contents = Arc::downgrade(&run.contents);
            shared.slots.enter(&name, &item, Phase::SettingUp(contents.clone()));
            run.set_up(set_up, scope).await?;
            drop(kept);
            shared.slots.enter(&name, &item, Phase::Started(contents));
            tracing::info!("the scope has started");
            run.supervise().await
        };
        let expired = async {
            let Some(fence) = &fence else { return pending().await };
            fence.closed().await
        };
        let end = tokio::select! {
            biased;
            _ = expired => End::Moved,
            end = self.interrupted() => end,
            Err(error) = serve => End::Failed(error),
        };
        match end {
            End::Changed => self.kept = shared.environment.cluster.factory().all(),
            End::Moved if fence.is_none() => {
                // The manager's own syncs may be using the scope's clusters. The shutdown deadline ends this wait.
                shared.environment.workers.close();
                join(run.drain(), shared.environment.workers.wait()).await;
            }
            End::Moved if fence.is_some_and(|fence| fence.is_open()) => run.drain().await,
            End::Failed(_) if began.elapsed() > LONGEST_DELAY => self.delay = FIRST_DELAY,
            _ => {}
        }
        run.end().await;
        if !matches!(end, End::Failed(_)) {
            tracing::info!("the scope has ended");
        }
        end
    }

    /// Returns the wait before the next attempt, or `None` if only a change of the item can help.
    fn failed(&mut self, error: &Error) -> Option<Duration> {
        let retry = match error.then() {
            RetryPolicy::BackOff => Some(self.delay),
            RetryPolicy::RetryAfter(delay) => Some(delay),
            RetryPolicy::GiveUp => None,
        };
        self.delay = LONGEST_DELAY.min(self.delay * 2);
        let error = error.to_string();
        match retry {
            Some(retry_in) => tracing::warn!(error, ?retry_in, "the scope failed"),
            None => tracing::warn!(error, "the scope failed, and waits for its item to change"),
        }
        self.shared.failures.inc();
        self.show(Phase::Failed(error));
        retry
    }
}

/// One life of a scope. Dropping it cancels everything.
struct Run {
    environment: Environment,
    /// That of its partition.
    fence: Option<Fence>,
    contents: Arc<Mutex<Contents>>,
    added: mpsc::UnboundedReceiver<Part>,
    controllers: JoinSet<()>,
    tasks: JoinSet<()>,
    /// Once it has fired, the scope's clusters refuse every request.
    ended: CancellationToken,
}

impl Run {
    fn new(shared: &Shared, name: &Arc<str>, fence: Option<Fence>) -> (Self, Scope) {
        let ended = CancellationToken::new();
        let connector = shared.connector.for_scope(ended.clone(), fence.clone());
        let (scope, added) = Scope::new(name.clone(), connector);
        let environment = Environment {
            scope: Some(name.clone()),
            stop: shared.environment.stop.child_token(),
            workers: TaskTracker::new(),
            ..shared.environment.clone()
        };
        let (contents, (controllers, tasks)) = (scope.contents.clone(), Default::default());
        (Self { environment, fence, contents, added, controllers, tasks, ended }, scope)
    }

    async fn set_up(&mut self, set_up: SetUp, scope: Scope) -> Result<()> {
        let deadline = self.environment.settings.sync_timeout;
        // It has a task of its own, which catches a panic.
        let (done, outcome) = oneshot::channel();
        self.start(Part::Task(set_up(scope).map(|outcome| drop(done.send(outcome))).boxed()))?;
        let ended = timeout(deadline, self.tasks.join_next()).await;
        ended.map_err(|_| format!("the set-up took longer than {deadline:?}"))?.transpose()?;
        outcome.await??;
        while let Ok(part) = self.added.try_recv() {
            self.start(part)?;
        }
        Ok(())
    }

    /// Starts what is added later, and returns only when something has failed.
    async fn supervise(&mut self) -> Result<()> {
        loop {
            tokio::select! {
                Some(part) = self.added.recv() => self.start(part)?,
                Some(ended) = self.controllers.join_next() => ended?,
                Some(ended) = self.tasks.join_next() => ended?,
                else => pending().await,
            }
        }
    }

    fn start(&mut self, part: Part) -> Result<()> {
        match part {
            Part::Controller(controller) => self.start_controller(controller)?,
            Part::Task(task) => {
                self.tasks.spawn(Fence::guard(self.fence.clone(), task).in_current_span());
            }
        }
        Ok(())
    }

    fn start_controller(&mut self, controller: Runnable) -> Result<()> {
        let mut contents = self.contents.lock();
        if contents.controllers.iter().any(|other| other.name == controller.name) {
            return Err(Error::terminal(RunError::DuplicateName(controller.name.to_string())));
        }
        let own = contents.clusters.iter().find(|cluster| controller.reconciles_in(cluster));
        let cluster = own.unwrap_or(&self.environment.cluster).clone();
        let Running { entry, task } =
            controller.prepare(&Environment { cluster, ..self.environment.clone() });
        contents.controllers.push(entry);
        self.controllers.spawn(task.in_current_span());
        Ok(())
    }

    /// Starts no more syncs, and waits for the running ones and their Events.
    async fn drain(&mut self) {
        self.environment.stop.cancel();
        let clusters = self.contents.lock().clusters.clone();
        let drained = async {
            while self.controllers.join_next().await.is_some() {}
            join_all(clusters.iter().map(|cluster| cluster.0.recorder.flush())).await;
        };
        if timeout(GRACE, drained).await.is_err() {
            tracing::warn!("gave up waiting for the scope's running syncs and their Events");
        }
    }

    /// Cancels the syncs and tasks, and waits until none runs, so that they never overlap with those of the next life.
    async fn end(mut self) {
        self.ended.cancel();
        self.controllers.shutdown().await;
        self.environment.workers.close();
        self.environment.workers.wait().await;
        self.tasks.shutdown().await;
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.environment.stop.cancel();
        self.ended.cancel();
        // A sync may hold the `Scope`, which would then keep its own controller alive.
        let _contents = std::mem::take(&mut *self.contents.lock());
    }
}
