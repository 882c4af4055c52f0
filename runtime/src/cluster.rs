//! A client and its informers, for the process's own cluster and for others.

use std::sync::{Arc, Weak};

use futures::{FutureExt, future::join_all};
use parking_lot::Mutex;
use prometheus::{IntCounter, Registry};
use tokio_util::sync::CancellationToken;
use watchkeep_client::{
    ApiError, Client, ClientBuilder,
    layers::{self, ClientMetrics, DryRun, Layer},
};
use watchkeep_informer::{
    Informer, InformerMetrics, Informers, Object, Options, Query, untyped::Factory,
};

use crate::{
    Settings, SetupError,
    caches::{ChildLabel, HOOKS},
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
    pub child_label: Arc<ChildLabel>,
    /// All the clusters of this manager.
    siblings: Arc<Mutex<Vec<Weak<Parts>>>>,
    scope: Option<OfScope>,
}

/// Marks the clusters of a scope. The manager never waits for them, as they may be slow or silent.
#[derive(Clone)]
struct OfScope {
    ended: CancellationToken,
    /// The scope starts with its partition, so its caches cannot be older than that.
    is_partitioned: bool,
}

impl OfScope {
    /// Refuses requests once the scope has ended, so that no waiting Event or stray clone keeps its credentials in use.
    fn layer(&self) -> Layer {
        let ended = self.ended.clone();
        layers::from_fn(move |request, next| {
            let has_ended = ended.is_cancelled();
            async move {
                match has_ended {
                    true => Err(ApiError::not_sent("the scope of this cluster has ended")),
                    false => next.send(request).await,
                }
            }
        })
    }
}

impl Cluster {
    /// The factory of this cluster's informers.
    pub fn informers(&self) -> &Informers {
        &self.0.informers
    }

    /// As [`Manager::children`](crate::Manager::children), in this cluster.
    pub fn children<K: Object<DynamicType = ()>>(&self) -> Informer<K> {
        self.informers()
            .of()
            .matching(Query::all().labels(self.0.child_label.present.clone()))
            .start()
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

    /// Has each cache count as behind until it has caught up, which pauses only the controllers that read it.
    fn doubt_caches(&self) {
        for informer in self.factory().all() {
            let queries = informer.queries();
            let watches =
                queries.iter().filter_map(|query| informer.watched(query.only_namespace()));
            watches.for_each(|watch| watch.doubt(None));
        }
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
    child_label: Arc<ChildLabel>,
    pub(crate) fence: Fence,
    client_metrics: ClientMetrics,
    pub(crate) dry_run: Option<DryRun>,
    dropped_events: IntCounter,
    pub(crate) informer_metrics: InformerMetrics,
    clusters: Arc<Mutex<Vec<Weak<Parts>>>>,
    scope: Option<OfScope>,
}

impl Connector {
    pub(crate) fn new(
        settings: Arc<Settings>,
        program: &str,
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
            child_label: ChildLabel::of(program).into(),
            fence,
            client_metrics,
            dropped_events,
            informer_metrics,
            clusters,
            scope: None,
        })
    }

    /// A connector for the clusters of a scope. The fence of its `partition` takes the place of the leader's.
    pub(crate) fn for_scope(&self, ended: CancellationToken, partition: Option<Fence>) -> Self {
        let scope = Some(OfScope { ended, is_partitioned: partition.is_some() });
        Self { scope, fence: partition.unwrap_or_else(|| self.fence.clone()), ..self.clone() }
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

        let builder = Client::builder((&options).into());
        let builder = self.scope.iter().map(OfScope::layer).fold(builder, ClientBuilder::layer);
        let client = connect(
            self.dry_run
                .iter()
                .fold(builder, ClientBuilder::dry_run)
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
            child_label: self.child_label.clone(),
            siblings: self.clusters.clone(),
            scope: self.scope.clone(),
            client,
        });
        let mut clusters = self.clusters.lock();
        clusters.retain(|other| other.strong_count() > 0);
        clusters.push(Arc::downgrade(&parts));
        Ok(Cluster(parts))
    }

    /// Waits for the Events recorded so far in every cluster but those of scopes. The caller sets the deadline.
    pub(crate) async fn flush_events(&self) {
        let clusters = self.clusters();
        let own = clusters.iter().filter(|cluster| cluster.0.scope.is_none());
        join_all(own.map(|cluster| cluster.0.recorder.flush())).await;
    }

    /// Has the caches of every cluster catch up with their servers as those are now. It does not wait for those of scopes.
    pub(crate) fn catch_up(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut waits = Vec::new();
        for cluster in self.clusters() {
            match cluster.0.scope {
                None => waits.push(cluster.factory().catch_up()),
                Some(OfScope { is_partitioned: false, .. }) => cluster.doubt_caches(),
                Some(_) => {}
            }
        }
        join_all(waits).map(drop)
    }

    pub(crate) fn clusters(&self) -> Vec<Cluster> {
        alive(&self.clusters)
    }
}
