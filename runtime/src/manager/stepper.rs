//! A manager whose syncs a test runs.

use std::{iter::repeat, sync::Arc, time::Duration};

use futures::{FutureExt, future::try_join_all};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use watchkeep_informer::untyped::AnyInformer;

use super::Manager;
use crate::{
    Cluster, Connector, QueueKey, RunError, Step,
    caches::equals_server,
    controller::{Directory, Entry, Running},
    lease::Role,
    scope::ScopeReports,
};

/// How long a cache may take to fill, or to catch up with the server.
const CACHE_DEADLINE: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);
/// How often `settle` empties the queues before it gives up.
const MOST_ROUNDS: usize = 30;
/// After this many rounds of the same failures, `come_to_rest` expects nothing new of a retry.
const FAILED_ROUNDS: usize = 3;
/// A key that writes at each of its timers would never let `come_to_rest` end.
const MOST_TIMERS: usize = 5;

/// A manager whose caches and triggers run, but whose keys are synced only when a test says so.
///
/// Made by [`Manager::stepped`]. Before a sync it lists what each informer watches, until the caches equal the
/// server. So a test needs no waits. Timers, backoffs and holds do not delay or cause a sync. Dropping it stops everything.
#[derive(derive_more::Debug)]
#[debug("Stepper")]
pub struct Stepper {
    /// The manager's own. The directory has those of scopes too.
    controllers: Vec<Arc<Entry>>,
    pub(super) directory: Directory,
    pub(super) scopes: ScopeReports,
    cluster: Cluster,
    pub(super) connector: Connector,
    tasks: JoinSet<Result<(), RunError>>,
}

/// Why a [`Stepper`] could not go on. A sync's own failure is its [`Step::result`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StepError {
    /// The controllers are still busy after 30 rounds of syncs.
    #[error("{controller} never comes to rest on {key:?}: {cause}")]
    #[non_exhaustive]
    Restless {
        /// The controller's name.
        controller: String,
        /// A key of the last round, as it prints.
        key: String,
        /// Its last error or writes.
        cause: String,
    },
    /// A cache did not come to equal the server within a minute.
    #[error("a cache is behind the server: {0}")]
    CacheBehind(String),
    /// No controller has this name and this type of key.
    #[error("no controller is named {0:?} and has keys of this type")]
    NoSuchController(String),
    /// The settings ask for leader election.
    #[error("a stepped manager cannot stand for election")]
    LeaderElection,
    /// The manager could not start, or one of its tasks has panicked.
    #[error(transparent)]
    Run(#[from] RunError),
}

impl Manager {
    /// Starts the caches, triggers, tasks and webhooks, but no workers and no endpoints. It is meant for tests.
    ///
    /// ```no_run
    /// # use watchkeep::*;
    /// # async fn example(manager: Manager) -> Result<()> {
    /// let mut stepper = manager.stepped().await?;
    /// let step = stepper.sync("greeting", Key::new("web", "hello")).await?;
    /// assert_eq!(step.writes, ["apply configmaps hello", "update greetings/status hello"]);
    /// stepper.settle().await?;
    /// # Ok(()) }
    /// ```
    #[cfg_attr(not(feature = "webhooks"), expect(unused_mut))]
    pub async fn stepped(mut self) -> Result<Stepper, StepError> {
        self.controller_names()?;
        if self.environment.settings.leader_elect {
            return Err(StepError::LeaderElection);
        }
        #[cfg(feature = "webhooks")]
        self.start_webhooks().await.map_err(RunError::from)?;
        let stepper = self.into_stepper();
        stepper.started().await?;
        Ok(stepper)
    }

    pub(super) fn into_stepper(self) -> Stepper {
        let Self { mut environment, connector, controllers, tasks, leader_tasks, .. } = self;
        environment.is_stepped = true;
        environment.role.send_replace(Role::Leader);
        let mut stepper = Stepper {
            controllers: Vec::new(),
            directory: environment.directory.clone(),
            scopes: self.scopes,
            cluster: environment.cluster.clone(),
            connector,
            tasks: tasks.into_iter().chain(leader_tasks).collect(),
        };
        for controller in controllers {
            let Running { entry, task } = controller.prepare(&environment);
            stepper.tasks.spawn(task.map(Ok));
            stepper.controllers.push(entry);
        }
        for set in self.scope_sets {
            stepper.tasks.spawn(set.start(&environment, &stepper.connector, &stepper.scopes));
        }
        stepper
    }
}

fn unsynced(informers: &[AnyInformer]) -> String {
    let scopes =
        informers.iter().flat_map(AnyInformer::reports).filter(|scope| !scope.status.is_synced());
    let problems = scopes.map(|scope| match scope.status.error() {
        Some(error) => format!("{}: {error}", scope.what),
        None => scope.what,
    });
    Vec::from_iter(problems).join("; ")
}

/// Whether a round is empty, or one of several in a row in which every sync failed after the same writes.
fn only_failures_repeat() -> impl FnMut(&[Step]) -> bool {
    let (mut last, mut times) = (Vec::new(), 0);
    move |round| {
        let writes = round.iter().flat_map(|step| &step.writes);
        let writes = Vec::from_iter(writes.map(ToString::to_string));
        times = match round.iter().all(|step| step.result.is_err()) {
            true if writes == last => times + 1,
            true => 1,
            false => 0,
        };
        last = writes;
        round.is_empty() || times == FAILED_ROUNDS
    }
}

impl Stepper {
    /// Runs one sync of `key`, whether or not it is queued. The controllers of scopes are left to [`settle`](Self::settle).
    pub async fn sync(&mut self, controller: &str, key: impl QueueKey) -> Result<Step, StepError> {
        let named = self.controllers.iter().find(|entry| *entry.name == *controller);
        let sync = named.and_then(|entry| entry.stepping.clone().sync(&key));
        let sync = sync.ok_or_else(|| StepError::NoSuchController(controller.into()))?;
        self.catch_up().await?;
        Ok(sync.await)
    }

    /// Syncs the queued keys until there are none and no cache is behind, and returns those syncs.
    ///
    /// A key that fails is retried at once, unless its error is terminal.
    pub async fn settle(&mut self) -> Result<Vec<Step>, StepError> {
        self.sync_until(<[Step]>::is_empty).await
    }

    /// Does what the workers would do in time, and returns the error of each key whose last sync failed.
    ///
    /// Unlike [`settle`](Self::settle), it leaves a key that keeps failing in the same way until the next call. It also
    /// syncs each key that has asked for a [later sync](crate::Next::After), and again while that writes, up to five
    /// times. Pass it to the test kit's `change_sweep`.
    pub async fn come_to_rest(&mut self) -> Result<Vec<String>, StepError> {
        self.sync_until(only_failures_repeat()).await?;
        for _ in 0..MOST_TIMERS {
            let all = self.directory.all();
            if all.iter().filter(|controller| controller.stepping.fire_timers()).count() == 0 {
                break;
            }
            let mut steps = self.sync_queued().await;
            steps.extend(self.sync_until(only_failures_repeat()).await?);
            if steps.iter().all(|step| step.writes.is_empty()) {
                break;
            }
        }
        let all = self.directory.all();
        Ok(all.iter().flat_map(|controller| controller.stepping.errors()).collect())
    }

    async fn sync_queued(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for controller in self.directory.all() {
            steps.extend(controller.stepping.clone().sync_queued().await);
        }
        steps
    }

    async fn sync_until(
        &mut self,
        mut is_last_round: impl FnMut(&[Step]) -> bool,
    ) -> Result<Vec<Step>, StepError> {
        let mut steps = Vec::new();
        for _ in 0..MOST_ROUNDS {
            self.catch_up().await?;
            let before = steps.len();
            steps.extend(self.sync_queued().await);
            if is_last_round(&steps[before..]) {
                return Ok(steps);
            }
        }
        // Other keys may only be following the one that fails or writes.
        let mut latest = steps.iter().rev().take(steps.len() / 2);
        let busy = latest.find(|step| step.result.is_err() || !step.writes.is_empty());
        let Step { controller, key, result, writes, .. } = busy.unwrap_or(&steps[steps.len() - 1]);
        let cause = match result {
            Err(error) => error.to_string(),
            Ok(_) if writes.is_empty() => "it is triggered again and again".into(),
            Ok(_) => format!("its last sync sent {writes:?}"),
        };
        Err(StepError::Restless { controller: controller.clone(), key: key.clone(), cause })
    }

    async fn catch_up(&mut self) -> Result<(), StepError> {
        while let Some(ended) = self.tasks.try_join_next() {
            ended.map_err(RunError::Task)??;
        }
        // The objects of the manager's cluster decide which scopes, and so which other clusters, there are.
        Self::equal_servers(std::slice::from_ref(&self.cluster)).await?;
        self.started().await?;
        let mut others = self.connector.clusters();
        others.retain(|other| !Arc::ptr_eq(&other.0, &self.cluster.0));
        Self::equal_servers(&others).await
    }

    /// Waits until each scope has followed its item, and each controller has queued its first triggers.
    async fn started(&self) -> Result<(), StepError> {
        self.scopes.set_up().await;
        for controller in self.directory.all() {
            if timeout(CACHE_DEADLINE, controller.stepping.started()).await.is_err() {
                return Err(StepError::CacheBehind(unsynced(&controller.needs)));
            }
        }
        Ok(())
    }

    async fn equal_servers(clusters: &[Cluster]) -> Result<(), StepError> {
        let informers =
            clusters.iter().flat_map(|cluster| repeat(cluster).zip(cluster.factory().all()));
        let waits = Vec::from_iter(informers).into_iter().map(|(cluster, informer)| async move {
            let mut problem = informer.kind().to_string();
            let caught_up = async {
                loop {
                    match equals_server(&cluster.0.client, &informer).await {
                        Ok(true) => return,
                        Ok(false) => {}
                        Err(error) => problem = format!("{}: {error}", informer.kind()),
                    }
                    sleep(BETWEEN_LOOKS).await;
                }
            };
            let waited = timeout(CACHE_DEADLINE, caught_up).await;
            waited.map_err(|_| StepError::CacheBehind(problem))
        });
        try_join_all(waits).await.map(drop)
    }
}
