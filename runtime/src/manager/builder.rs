use std::{path::PathBuf, sync::Arc, time::Duration};

use prometheus::{IntGauge, Opts, Registry};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use watchkeep_client::{Client, ClientBuilder, Selector, layers::DryRun};

use super::Manager;
use crate::{
    Connector, Settings, SetupError,
    config::{Install, Wired, logging},
    controller::{ControllerMetrics, Directory, Environment},
    kubeconfig,
    lease::{ElectionMetrics, Fence, Role},
    partitions::Gate,
    scope::ScopeReports,
    server::{
        Checks, Endpoint, Listener,
        tls::{Authority, CertificateFiles, FileMetrics, ServingCertificate},
    },
};

pub(super) const DEFAULT_NAME: &str = "watchkeep";
const SELF_SIGNED_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Describes a [`Manager`]. Made by [`Manager::builder`].
#[derive(derive_more::Debug)]
#[debug("ManagerBuilder({settings:?})")]
#[must_use]
pub struct ManagerBuilder {
    settings: Settings,
    name: Option<String>,
    shard: Selector,
    registry: Option<Registry>,
    connection: Option<Connection>,
    is_for_plan: bool,
}

enum Connection {
    Config(Box<kube::Config>),
    Client(kube::Client),
}

impl ManagerBuilder {
    pub(super) fn new(settings: Settings) -> Self {
        let (name, shard, registry, connection, is_for_plan) = Default::default();
        Self { settings, name, shard, registry, connection, is_for_plan }
    }

    /// The program's name, in the User-Agent and as the default name of its Lease. Default: `watchkeep`.
    ///
    /// Without a name of its own, the Lease is named after the controllers. A version that adds one would then
    /// lead beside the old version during a rollout.
    pub fn name(self, name: &str) -> Self {
        // Giving the default changes nothing, so such a program keeps its Lease.
        Self { name: (name != DEFAULT_NAME).then(|| name.into()), ..self }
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
    /// The selectors of several calls add up.
    pub fn shard(self, shard: Selector) -> Self {
        Self { shard: self.shard.and(shard), ..self }
    }

    /// A manager with no cluster and no endpoints, to be asked for its [`manifests`](Manager::manifests).
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn build_offline(mut self) -> Result<Manager, SetupError> {
        self.check()?;
        if !self.settings.invocation.is_offline() {
            self.settings.invocation.subcommand = Some(Wired::Manifests(Install::default()));
        }
        self.assemble(|builder| Ok(builder.offline()))
    }

    /// A manager that stores nothing and has no endpoints, to be asked for its [`plan`](Manager::plan).
    ///
    /// The settings are those of the release's Pods. Cancelling changes nothing.
    pub async fn build_for_plan(mut self) -> Result<Manager, SetupError> {
        self.is_for_plan = true;
        self.connect().await
    }

    async fn connect(mut self) -> Result<Manager, SetupError> {
        self.check()?;
        let Settings { kubeconfig, context, .. } = &self.settings;
        let connection = match self.connection.take() {
            Some(given) => given,
            None => Connection::Config(Box::new(
                kubeconfig::load(kubeconfig.as_deref(), context.as_deref()).await?,
            )),
        };
        self.assemble(|builder| match connection {
            Connection::Config(config) => Ok(builder.connect(*config)?),
            Connection::Client(client) => Ok(builder.borrow(client)),
        })
    }

    fn check(&self) -> Result<(), SetupError> {
        self.settings.check()?;
        self.name.as_deref().map(crate::flags::name).transpose().map(drop).map_err(|problem| {
            SetupError::Setting { flag: "the manager's name", problem: problem.to_string() }
        })
    }

    /// Checks the settings, loads the kubeconfig and binds the endpoints. No server is contacted.
    ///
    /// Under `manifests` and `detach-crds` it is [`build_offline`](Self::build_offline), and under `plan` it is
    /// [`build_for_plan`](Self::build_for_plan). Cancelling changes nothing.
    pub async fn build(mut self) -> Result<Manager, SetupError> {
        let settings = self.settings.clone();
        if let Some(Wired::Plan { installed, .. }) = settings.invocation.subcommand.clone() {
            self.settings.kubeconfig = installed.kubeconfig.or(settings.kubeconfig);
            self.settings.context = installed.context.or(settings.context);
            return self.build_for_plan().await;
        }
        if settings.invocation.is_offline() {
            return self.build_offline();
        }
        let mut manager = self.connect().await?;
        let mut metrics_tls =
            manager.load_certificates().await?.map(|certificate| certificate.acceptor());
        for (endpoint, flag, address) in [
            (Endpoint::Metrics, "--metrics-bind-address", settings.metrics_bind_address),
            (Endpoint::Probes, "--health-probe-bind-address", settings.health_probe_bind_address),
            (Endpoint::Debug, "--debug-bind-address", settings.debug_bind_address),
        ] {
            let tls = metrics_tls.take_if(|_| endpoint == Endpoint::Metrics);
            manager.listeners.extend(address.bind(flag).await?.map(|socket| Listener {
                endpoint,
                socket,
                tls,
                handshake_errors: None,
            }));
        }
        let version = settings.invocation.version.as_deref();
        tracing::info!(name = manager.program(), version, watchkeep = VERSION, "starting");
        if !settings.namespaces.is_empty() {
            tracing::info!(namespaces = ?settings.namespaces, "watching only these namespaces");
        }
        if settings.dry_run {
            tracing::warn!(
                "this is a dry run: it stores nothing, takes no Lease and serves no webhook"
            );
        }
        for unknown in &settings.invocation.unknown_variables {
            let (variable, nearest) = (&unknown.name, &unknown.nearest);
            tracing::warn!(variable, nearest, "this variable matches no flag");
        }
        Ok(manager)
    }

    pub(super) fn assemble(
        self,
        connect: impl FnOnce(ClientBuilder) -> Result<Client, SetupError>,
    ) -> Result<Manager, SetupError> {
        let Self { settings, name, shard, registry, is_for_plan, .. } = self;
        let finished = |settings: Settings| {
            Arc::new(Settings {
                leader_elect: settings.leader_elect && !settings.dry_run,
                ..settings
            })
        };
        let pod_settings = finished(settings.clone());
        let settings =
            if is_for_plan { finished(settings.for_plan()) } else { pod_settings.clone() };
        let registry = registry.map_or_else(process_registry, Ok)?;
        let host = gethostname::gethostname();
        let host = host.to_string_lossy().replace(|c: char| !c.is_ascii_graphic(), "-");
        let identity = format!("{host}_{}", uuid::Uuid::new_v4());
        let program = name.as_deref().unwrap_or(DEFAULT_NAME);
        let version = settings.invocation.version.as_deref().unwrap_or("unknown");
        let user_agent = format!("{program}/{version} ({identity})");
        register_build_info(&registry, program, version)?;
        registry.register(Box::new(logging::DROPPED_LINES.clone()))?;
        let fence = Fence::new(settings.leader_elect);
        let mut connector =
            Connector::new(settings.clone(), program, user_agent, fence.clone(), &registry)?;
        if is_for_plan {
            connector.dry_run = connector.dry_run.map(DryRun::recording);
        }
        Ok(Manager {
            environment: Environment {
                cluster: connector.add("local", &settings.namespaces, connect)?,
                gate: settings.partitions.filter(|_| settings.leader_elect).map(Gate::new),
                settings,
                metrics: ControllerMetrics::register(&registry)?,
                role: watch::Sender::new(Role::Candidate),
                stop: CancellationToken::new(),
                is_stepped: false,
                shard,
                own_statuses: Default::default(),
                directory: Directory::default(),
                scope: None,
                workers: TaskTracker::new(),
            },
            _log: logging::FlushOnDrop,
            election_metrics: ElectionMetrics::register(&registry)?,
            scopes: ScopeReports::register(&registry)?,
            pod_settings,
            connector,
            registry,
            listeners: Vec::new(),
            name,
            identity,
            fence,
            controllers: Vec::new(),
            scope_sets: Vec::new(),
            tasks: Vec::new(),
            leader_tasks: Vec::new(),
            readiness: Checks::default(),
            liveness: Checks::default(),
            rules: Vec::new(),
            crds: Vec::new(),
            monitoring: Default::default(),
            #[cfg(feature = "webhooks")]
            webhooks: Default::default(),
        })
    }
}

impl Manager {
    /// Starts to follow the folders that the settings name. Returns the certificate of a secure `/metrics`.
    async fn load_certificates(&mut self) -> Result<Option<ServingCertificate>, SetupError> {
        let (settings, mut metrics) = (self.environment.settings.clone(), None);
        let mut follow = async |manager: &mut Self, flag, folder: &Option<PathBuf>| {
            let Some(folder) = folder.clone() else { return Ok(None) };
            let registered =
                metrics.take().map_or_else(|| FileMetrics::register(&manager.registry), Ok)?;
            let files =
                CertificateFiles::open(flag, folder, metrics.insert(registered).clone()).await?;
            let certificate = files.certificate.clone();
            manager.add_task(files.follow());
            Ok::<_, SetupError>(Some(certificate))
        };
        #[cfg(feature = "webhooks")]
        {
            self.webhooks.given_certificate =
                follow(self, "--webhook-cert-dir", &settings.webhook_cert_dir).await?;
        }
        match follow(self, "--metrics-cert-dir", &settings.metrics_cert_dir).await? {
            None if settings.metrics_secure => self_signed().map(Some),
            given => Ok(given),
        }
    }
}

fn self_signed() -> Result<ServingCertificate, SetupError> {
    let certificate = ServingCertificate::default();
    Authority::new(jiff::Timestamp::now(), SELF_SIGNED_LIFETIME)
        .and_then(|authority| authority.issue(&["localhost".into()], &certificate))
        .map_err(|error| SetupError::Setting {
            flag: "--metrics-secure",
            problem: error.to_string(),
        })?;
    Ok(certificate)
}

fn register_build_info(registry: &Registry, name: &str, version: &str) -> prometheus::Result<()> {
    let help = "Always 1. The labels are the program's name and version, and watchkeep's version.";
    let labels = Opts::new("watchkeep_build_info", help).const_label("name", name);
    let labels = labels.const_label("program_version", version).const_label("version", VERSION);
    let info = IntGauge::with_opts(labels)?;
    info.set(1);
    registry.register(Box::new(info))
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
