//! Runs controllers as one process.

mod builder;
mod election;
mod handle;
mod manifests;
mod plan;
mod run;
mod scopes;
mod statuses;
mod stepper;
mod subcommands;
#[cfg(feature = "webhooks")]
mod webhooks;

use std::{net::SocketAddr, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use prometheus::Registry;
use tracing::Instrument;
use watchkeep_informer::{Informer, Informers, Object, Query};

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
    crd::Crd,
    lease::{ElectionMetrics, Fence},
    manifests::{Rule, monitoring::Monitoring},
    scope::{ScopeReports, ScopeSet},
    server::{Checks, Endpoint, Listener},
};

/// Runs controllers with shared informers, metrics, probes, leader election and a graceful stop.
#[derive(derive_more::Debug)]
#[debug("Manager({identity:?}, {controllers:?})")]
pub struct Manager {
    environment: Environment,
    /// What the manifests follow. Only in a plan do they differ from the environment's settings.
    pod_settings: Arc<Settings>,
    connector: Connector,
    registry: Registry,
    listeners: Vec<Listener>,
    name: Option<String>,
    identity: String,
    fence: Fence,
    election_metrics: ElectionMetrics,
    controllers: Vec<Runnable>,
    scope_sets: Vec<ScopeSet>,
    scopes: ScopeReports,
    tasks: Vec<Task>,
    leader_tasks: Vec<Task>,
    readiness: Checks,
    liveness: Checks,
    rules: Vec<Rule>,
    crds: Vec<CustomResourceDefinition>,
    monitoring: Monitoring,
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
    /// The pages under `/debug`.
    pub debug: Option<SocketAddr>,
}

impl Manager {
    /// The manager of a program whose flags are the standard ones: [`Settings`] and [`Logging`](crate::Logging).
    ///
    /// Short for [`flags::parse`], which ends the process on `--help` or a bad flag,
    /// then [`Logging::init`](crate::Logging::init) and `builder(settings).name(program).build()`.
    /// Cancelling leaves the logging installed.
    pub async fn from_args(program: &str) -> Result<Self, SetupError> {
        Self::from_standard_flags(program, None).await
    }

    /// As [`from_args`](Self::from_args), with your version for `--version`, the log, the metrics and the chart. It is
    /// usually `env!("CARGO_PKG_VERSION")`.
    pub async fn from_args_with_version(program: &str, version: &str) -> Result<Self, SetupError> {
        Self::from_standard_flags(program, Some(version)).await
    }

    async fn from_standard_flags(program: &str, version: Option<&str>) -> Result<Self, SetupError> {
        let StandardFlags { settings, logging } = flags::parse_with_version(program, version);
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

    /// The shared informer of just those objects of `K` that this program has applied as [children](Cx::children_of).
    ///
    /// Pass it to `owns` and `prune`. It selects by the label `watchkeep/child-of`, so other people's objects cost no
    /// memory. A child that lacks the label gets it back at its next apply, and a prune still finds it.
    pub fn children<K: Object<DynamicType = ()>>(&self) -> Informer<K> {
        self.cluster().children()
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
        Query::all().labels(self.environment.shard.clone())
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
        self.complete_crds();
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

    /// The CRDs that have been added, each with its conversion.
    fn own_crds(&self) -> Vec<Crd> {
        let with_conversion = |crd: &CustomResourceDefinition| {
            #[cfg(feature = "webhooks")]
            let convert = self.webhooks.conversion_of(crd);
            #[cfg(not(feature = "webhooks"))]
            let convert = None;
            Crd::new(crd.clone(), convert)
        };
        self.crds.iter().map(with_conversion).collect()
    }

    fn program(&self) -> &str {
        self.name.as_deref().unwrap_or(builder::DEFAULT_NAME)
    }
}
