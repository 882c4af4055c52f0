//! Runs controllers as one process.

mod builder;
mod handle;
mod run;
mod stepper;

use std::{fmt, net::SocketAddr};

use futures::{FutureExt, future::BoxFuture};
use prometheus::Registry;
use tokio::net::TcpListener;
use watchkeep_informer::{Informer, Informers, Object, Query, Selector};

pub use self::{
    builder::ManagerBuilder,
    handle::ManagerHandle,
    stepper::{StepError, Stepper},
};
use crate::{
    Cluster, Connector, Runnable, Settings, SetupError,
    config::command_line::{self, StandardFlags},
    controller::Environment,
    election::{ElectionMetrics, Fence},
    endpoints::Endpoint,
};

/// Runs controllers with shared informers, metrics, probes, leader election and a graceful stop.
pub struct Manager {
    environment: Environment,
    connector: Connector,
    registry: Registry,
    listeners: Vec<(Endpoint, TcpListener)>,
    name: Option<String>,
    identity: String,
    shard: Selector,
    fence: Fence,
    election_metrics: ElectionMetrics,
    controllers: Vec<Runnable>,
    tasks: Vec<BoxFuture<'static, ()>>,
}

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
    /// Short for [`flags::parse`](crate::flags::parse), which ends the process on `--help` or a bad flag,
    /// then [`Logging::init`](crate::Logging::init) and `builder(settings).name(program).build()`.
    /// Cancelling leaves the logging installed.
    pub async fn from_args(program: &str) -> Result<Self, SetupError> {
        let StandardFlags { settings, logging } = command_line::parse(program);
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
            let (_, listener) = self.listeners.iter().find(|(endpoint, _)| *endpoint == wanted)?;
            listener.local_addr().ok()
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
        self.tasks.push(task.boxed());
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager")
            .field("identity", &self.identity)
            .field("controllers", &self.controllers)
            .finish_non_exhaustive()
    }
}
