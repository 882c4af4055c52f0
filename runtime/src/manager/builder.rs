use std::{fmt, sync::Arc};

use prometheus::Registry;
use tokio_util::sync::CancellationToken;
use watchkeep_informer::Selector;

use super::{Manager, pages::Endpoint};
use crate::{
    Cluster, Connector, Settings, SetupError,
    controller::{ControllerMetrics, Surroundings},
    election::{ElectionMetrics, Fence},
    kubeconfig,
};

pub(super) const LOCAL: &str = "local";
pub(super) const UNNAMED: &str = "watchkeep";

/// Describes a [`Manager`]. Made by [`Manager::builder`].
#[must_use]
pub struct ManagerBuilder {
    settings: Settings,
    name: String,
    shard: Selector,
    registry: Option<Registry>,
    connection: Option<Connection>,
}

enum Connection {
    Config(Box<kube::Config>),
    Client(kube::Client),
}

impl ManagerBuilder {
    pub(super) fn new(settings: Settings) -> Self {
        let name = UNNAMED.into();
        Self { settings, name, shard: Selector::default(), registry: None, connection: None }
    }

    /// The program's name, in the User-Agent and as the default name of its Lease. Default: `watchkeep`.
    ///
    /// Without a name of its own, the Lease is named after the controllers. A version that adds one would then
    /// lead beside the old version during a rollout.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Connects with this configuration, in place of the settings' kubeconfig.
    pub fn config(self, config: kube::Config) -> Self {
        Self { connection: Some(Connection::Config(Box::new(config))), ..self }
    }

    /// Uses your own client, in place of the settings' kubeconfig.
    ///
    /// kube's retries, which would replay a create, are bypassed. Its connections are not pinged, so
    /// watches are kept short instead, and an idle connection that has gone silent costs one call.
    pub fn client(self, client: kube::Client) -> Self {
        Self { connection: Some(Connection::Client(client)), ..self }
    }

    /// Puts the metrics in your own registry. Default: a new one, with the process's metrics too.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// Serves only the primary objects with these labels, under a default Lease name of their own.
    ///
    /// Pass [`Manager::shard`] to the primary informers. Shards must be disjoint and cover every object.
    pub fn shard(self, shard: Selector) -> Self {
        Self { shard, ..self }
    }

    /// Checks the settings, loads the kubeconfig and binds the endpoints. No server is contacted.
    ///
    /// Cancelling changes nothing.
    pub async fn build(mut self) -> Result<Manager, SetupError> {
        let settings = self.settings.clone();
        settings.check()?;
        crate::flags::name(&self.name).map_err(|problem| SetupError::Setting {
            flag: "the manager's name",
            problem: problem.to_string(),
        })?;
        let connection = match self.connection.take() {
            Some(given) => given,
            None => Connection::Config(Box::new(
                kubeconfig::load(settings.kubeconfig.as_deref(), settings.context.as_deref())
                    .await?,
            )),
        };
        let mut manager = self.assemble(|connector| match connection {
            Connection::Config(config) => connector.connect(LOCAL, *config),
            Connection::Client(client) => Ok(connector.borrow(LOCAL, client)),
        })?;
        for (endpoint, flag, address) in [
            (Endpoint::Metrics, "--metrics-bind-address", settings.metrics_bind_address),
            (Endpoint::Probes, "--health-probe-bind-address", settings.health_probe_bind_address),
            (Endpoint::Debug, "--debug-bind-address", settings.debug_bind_address),
        ] {
            let refused =
                |source| SetupError::Listen { flag, address: address.to_string(), source };
            let listener = address.bind().await.map_err(refused)?;
            manager.listeners.extend(listener.map(|listener| (endpoint, listener)));
        }
        Ok(manager)
    }

    pub(super) fn assemble(
        self,
        connect: impl FnOnce(&Connector) -> Result<Cluster, SetupError>,
    ) -> Result<Manager, SetupError> {
        let Self { settings, name, shard, registry, .. } = self;
        let settings = Arc::new(settings);
        let registry = registry.map_or_else(process_registry, Ok)?;
        let host = gethostname::gethostname();
        let host = host.to_string_lossy().replace(|c: char| !c.is_ascii_graphic(), "-");
        let identity = format!("{host}_{}", uuid::Uuid::new_v4());
        let user_agent = format!("{name}/{} ({identity})", env!("CARGO_PKG_VERSION"));
        let fence = Fence::new(settings.leader_elect);
        let connector = Connector::new(settings.clone(), user_agent, fence.clone(), &registry)?;
        Ok(Manager {
            around: Surroundings {
                cluster: connect(&connector)?,
                settings,
                metrics: ControllerMetrics::register(&registry)?,
                leading: CancellationToken::new(),
                stop: CancellationToken::new(),
            },
            election_metrics: ElectionMetrics::register(&registry)?,
            connector,
            registry,
            listeners: Vec::new(),
            name,
            identity,
            shard,
            fence,
            controllers: Vec::new(),
            tasks: Vec::new(),
        })
    }
}

fn process_registry() -> prometheus::Result<Registry> {
    let registry = Registry::new();
    #[cfg(target_os = "linux")]
    registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    let runtime = tokio::runtime::Handle::current();
    let tasks = Box::new(move || runtime.metrics().num_alive_tasks() as f64);
    let tasks = prometheus::PullingGauge::new("watchkeep_tasks", "Live tokio tasks.", tasks)?;
    registry.register(Box::new(tasks))?;
    Ok(registry)
}

impl fmt::Debug for ManagerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManagerBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
