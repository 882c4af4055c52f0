//! A client and its informers, for the process's own cluster and for others.

use std::sync::{Arc, Weak};

use futures::{FutureExt, future::join_all};
use parking_lot::Mutex;
use prometheus::{IntCounter, Registry};
use watchkeep_client::{
    Client, ClientBuilder,
    layers::{ClientMetrics, DryRun},
};
use watchkeep_informer::{InformerMetrics, Informers, Options, untyped::Factory};

use crate::{
    Settings, SetupError,
    caches::HOOKS,
    events::{Recorder, register_dropped_events},
    lease::Fence,
};

/// One cluster: its client and its shared informers. Clones share both.
#[derive(Clone, derive_more::Debug)]
#[debug("Cluster({:?})", self.informers().options().cluster_name)]
pub struct Cluster(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub informers: Informers,
    pub client: Client,
    for_kube: kube::Client,
    pub recorder: Recorder,
    pub is_dry_run: bool,
    /// All the clusters of this manager.
    siblings: Arc<Mutex<Vec<Weak<Parts>>>>,
}

impl Cluster {
    /// The factory of this cluster's informers.
    pub fn informers(&self) -> &Informers {
        &self.0.informers
    }

    /// A client for use with `kube::Api`, within the request limit and refusing writes unless leading.
    ///
    /// Prefer [`Cx`](crate::Cx) where it will do: `kube` logs bodies that it cannot decode, and a
    /// controller does not wait for its caches to see writes made this way.
    pub fn client(&self) -> kube::Client {
        self.0.for_kube.clone()
    }

    pub(crate) fn factory(&self) -> &Factory {
        Factory::of(&self.0.informers)
    }

    pub(crate) fn with_siblings(&self) -> Vec<Self> {
        alive(&self.0.siblings)
    }
}

fn alive(clusters: &Mutex<Vec<Weak<Parts>>>) -> Vec<Cluster> {
    clusters.lock().iter().filter_map(Weak::upgrade).map(Cluster).collect()
}

/// Connects to further clusters with a manager's settings, metrics and leadership.
#[derive(Clone, derive_more::Debug)]
#[debug("Connector({user_agent:?})")]
pub struct Connector {
    pub(crate) settings: Arc<Settings>,
    user_agent: String,
    pub(crate) fence: Fence,
    client_metrics: ClientMetrics,
    dry_run: Option<DryRun>,
    dropped_events: IntCounter,
    pub(crate) informer_metrics: InformerMetrics,
    clusters: Arc<Mutex<Vec<Weak<Parts>>>>,
}

impl Connector {
    pub(crate) fn new(
        settings: Arc<Settings>,
        user_agent: String,
        fence: Fence,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let (client_metrics, clusters) = (ClientMetrics::register(registry)?, Arc::default());
        let informer_metrics = InformerMetrics::register(registry)?;
        let dropped_events = register_dropped_events(registry)?;
        Ok(Self {
            dry_run: settings.dry_run.then(|| DryRun::register(registry)).transpose()?,
            settings,
            user_agent,
            fence,
            client_metrics,
            dropped_events,
            informer_metrics,
            clusters,
        })
    }

    /// Prepares a connection; nothing is sent yet. `name` labels its logs and informer metrics.
    ///
    /// `--dry-run` applies to it, and `--namespace` does not.
    /// Its connections and request metrics go when the cluster and its informers have been dropped.
    pub fn connect(&self, name: &str, config: kube::Config) -> Result<Cluster, SetupError> {
        self.add(name, &[], |client| Ok(client.connect(config)?))
    }

    pub(crate) fn add(
        &self,
        name: &str,
        namespaces: &[String],
        connect: impl FnOnce(ClientBuilder) -> Result<Client, SetupError>,
    ) -> Result<Cluster, SetupError> {
        let mut options = Options::default();
        options.cluster_name = name.into();
        options.silence_timeout = self.settings.silence_timeout;
        options.watch_max_delay = self.settings.watch_max_delay;
        options.max_object_size = self.settings.max_object_size;
        options.protobuf = !self.settings.disable_protobuf;
        options.streaming_lists = !self.settings.disable_streaming_lists;
        options.namespaces = namespaces.iter().cloned().collect();
        options.metrics = Some(self.informer_metrics.clone());

        let client = connect(
            self.dry_run
                .iter()
                .fold(Client::builder((&options).into()), ClientBuilder::dry_run)
                .request_limit(self.settings.kube_api_qps, self.settings.kube_api_burst)
                .layer(self.fence.layer())
                .metrics(&self.client_metrics)
                .user_agent(&self.user_agent),
        )?;
        let parts = Arc::new(Parts {
            informers: Factory::start(client.clone(), options, HOOKS),
            recorder: Recorder::new(client.clone(), self.dropped_events.clone()),
            for_kube: client.to_kube(),
            is_dry_run: self.settings.dry_run,
            siblings: self.clusters.clone(),
            client,
        });
        let mut clusters = self.clusters.lock();
        clusters.retain(|other| other.strong_count() > 0);
        clusters.push(Arc::downgrade(&parts));
        Ok(Cluster(parts))
    }

    /// Waits for the Events recorded so far in every cluster. The caller sets the deadline.
    pub(crate) async fn flush_events(&self) {
        join_all(self.clusters().iter().map(|cluster| cluster.0.recorder.flush())).await;
    }

    /// Has the caches of every cluster catch up with their servers as those are now.
    pub(crate) fn catch_up(&self) -> impl Future<Output = ()> + Send + use<> {
        join_all(self.clusters().iter().map(|cluster| cluster.factory().catch_up())).map(drop)
    }

    pub(crate) fn clusters(&self) -> Vec<Cluster> {
        alive(&self.clusters)
    }
}
