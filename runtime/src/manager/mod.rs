//! Runs controllers as one process.

mod builder;
mod election;
mod handle;
mod manifests;
mod run;
mod stepper;
#[cfg(feature = "webhooks")]
mod webhooks;

use std::net::SocketAddr;

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use prometheus::Registry;
use tracing::Instrument;
use watchkeep_informer::{Informer, Informers, Object, Query, Selector};

pub use self::{
    builder::ManagerBuilder,
    handle::ManagerHandle,
    stepper::{StepError, Stepper},
};
use crate::{
    Cluster, Connector, Cx, Leadership, Result, RunError, Runnable, Settings, SetupError,
    config::{
        flags::{self, StandardFlags},
        logging::FlushOnDrop,
    },
    controller::Environment,
    lease::{ElectionMetrics, Fence},
    manifests::Rule,
    server::{Checks, Endpoint, Listener},
};

/// Runs controllers with shared informers, metrics, probes, leader election and a graceful stop.
#[derive(derive_more::Debug)]
#[debug("Manager({identity:?}, {controllers:?})")]
pub struct Manager {
    environment: Environment,
    connector: Connector,
    registry: Registry,
    listeners: Vec<Listener>,
    name: Option<String>,
    identity: String,
    shard: Selector,
    fence: Fence,
    election_metrics: ElectionMetrics,
    controllers: Vec<Runnable>,
    tasks: Vec<Task>,
    leader_tasks: Vec<Task>,
    readiness: Checks,
    liveness: Checks,
    rules: Vec<Rule>,
    crds: Vec<CustomResourceDefinition>,
    #[cfg(feature = "webhooks")]
    webhooks: crate::webhook::Webhooks,
    /// However the manager ends, its last lines are written before the program prints the error and exits.
    _log: FlushOnDrop,
}

/// If it fails or panics, the manager stops.
type Task = BoxFuture<'static, Result<(), RunError>>;

/// Where a manager's endpoints listen. Useful after asking for port 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Addresses {
    /// `/metrics`.
    pub metrics: Option<SocketAddr>,
    /// `/healthz` and `/readyz`.
    pub probes: Option<SocketAddr>,
    /// `/debug/queues` and `/debug/informers`.
    pub debug: Option<SocketAddr>,
}

impl Manager {
    /// The manager of a program whose flags are the standard ones: [`Settings`] and [`Logging`](crate::Logging).
    ///
    /// Short for [`flags::parse`], which ends the process on `--help` or a bad flag,
    /// then [`Logging::init`](crate::Logging::init) and `builder(settings).name(program).build()`.
    /// Cancelling leaves the logging installed.
    pub async fn from_args(program: &str) -> Result<Self, SetupError> {
        let StandardFlags { settings, logging } = flags::parse(program);
        logging.init()?;
        Self::builder(settings).name(program).build().await
    }

    /// A manager on your own client, with no endpoints and no election: see [`ManagerBuilder::client`].
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(client: kube::Client) -> Self {
        let builder = Self::builder(Settings::without_endpoints());
        let manager = builder.assemble(|builder| Ok(builder.borrow(client)));
        manager.expect("default settings and a new registry cannot fail")
    }

    /// Describes a manager that connects, listens and stands for election as `settings` say.
    ///
    /// It logs nothing until you install a `tracing` subscriber, such as [`Logging`](crate::Logging)'s.
    pub fn builder(settings: Settings) -> ManagerBuilder {
        ManagerBuilder::new(settings)
    }

    /// The shared informer of all objects of `K`. Short for `informers().of::<K>().start()`.
    pub fn informer<K: Object<DynamicType = ()>>(&self) -> Informer<K> {
        self.informers().of().start()
    }

    /// The factory of informers, for selectors, namespaces, transforms and dynamic kinds.
    pub fn informers(&self) -> &Informers {
        self.cluster().informers()
    }

    /// The cluster that the controllers' contexts read and write.
    pub fn cluster(&self) -> &Cluster {
        &self.environment.cluster
    }

    /// The way to other clusters.
    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// The primary objects that this process serves: see [`ManagerBuilder::shard`].
    pub fn shard(&self) -> Query {
        Query::all().labels(self.shard.clone())
    }

    /// The registry behind `/metrics`.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Where the endpoints listen.
    pub fn addresses(&self) -> Addresses {
        let of = |wanted| {
            self.listeners
                .iter()
                .find(|listener| listener.endpoint == wanted)?
                .socket
                .local_addr()
                .ok()
        };
        let (metrics, probes) = (of(Endpoint::Metrics), of(Endpoint::Probes));
        Addresses { metrics, probes, debug: of(Endpoint::Debug) }
    }

    /// Adds a controller. Its name must be unique in this manager.
    pub fn add(&mut self, controller: Runnable) {
        self.controllers.push(controller);
    }

    /// Adds a task that runs from the start on every replica, leading or not.
    ///
    /// It is cancelled after the last sync has ended. If it panics, the manager stops with an error.
    pub fn add_task(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(task.map(Ok).boxed());
    }

    /// Adds a task that starts when this replica becomes the leader. It writes and records Events under `name`.
    ///
    /// It is cancelled when the shutdown begins or leadership is lost. If it fails or panics, the manager stops with
    /// an error. It has no key, so its `Cx` tracks nothing, cannot prune, and does not wait for caches to see a write.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::Namespace, std::time::Duration, watchkeep::*};
    /// # fn example(mut manager: Manager) {
    /// manager.add_leader_task("census", async move |cx| {
    ///     loop {
    ///         let namespaces = cx.list::<Namespace>(&Query::all()).await?;
    ///         println!("{} namespaces", namespaces.readable().len());
    ///         tokio::time::sleep(Duration::from_secs(60)).await;
    ///     }
    /// });
    /// # }
    /// ```
    pub fn add_leader_task<F>(&mut self, name: &str, task: impl FnOnce(Cx) -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (leadership, stop) = (self.leadership(), self.environment.stop.clone());
        let (cx, name) = (Cx::for_task(name.into(), self.cluster().clone()), name.to_owned());
        let run = async move {
            leadership.acquired().await;
            let outcome = task(cx).instrument(tracing::error_span!("task", name)).await;
            outcome.map_err(|error| RunError::LeaderTask { name, source: error.into_std() })
        };
        self.leader_tasks
            .push(stop.run_until_cancelled_owned(run).map(|ended| ended.unwrap_or(Ok(()))).boxed());
    }

    /// A handle that tells whether this replica leads.
    pub fn leadership(&self) -> Leadership {
        Leadership { role: self.environment.role.subscribe(), fence: self.fence.clone() }
    }

    /// Fails `/readyz`, with `name` and the error, while `check` fails, panics or takes over 3 s.
    ///
    /// The closure is cloned and called for each probe, on every replica. It has no say in the election.
    pub fn add_readiness_check<F>(
        &mut self,
        name: &str,
        check: impl FnOnce() -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.readiness.add(name, check);
    }

    /// As [`add_readiness_check`](Self::add_readiness_check), for `/healthz`. Fail it only if a restart would help.
    pub fn add_liveness_check<F>(
        &mut self,
        name: &str,
        check: impl FnOnce() -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.liveness.add(name, check);
    }

    fn program(&self) -> &str {
        self.name.as_deref().unwrap_or(builder::DEFAULT_NAME)
    }
}
