use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, future::join_all};
use kube::core::DynamicObject;
use parking_lot::Mutex;
use tokio::time::Instant;
use watchkeep_client::{Call, CallVerb, Client, Encoded, Encoding, Kind, Limits};

use super::{
    any::AnyInformer,
    running::{OnRead, Running, Spec},
};
use crate::{
    ApiError, InformerMetrics, Key, Object, Query,
    diagnostics::Counters,
    reflector::Target,
    store::{Attach, Decoder},
};

/// Settings for all the informers of one factory. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The cluster's name in logs and metrics. Default: `local`.
    pub cluster_name: String,
    /// A connection that goes silent is replaced within this time. Default: 25 s.
    pub silence_timeout: Duration,
    /// The backoff after a failure doubles from 0.8 s up to this, and jitter then adds up to 100%. Default: 30 s.
    pub watch_max_delay: Duration,
    /// Objects in each page of a list. Default: 500.
    pub page_size: u32,
    /// The most bytes in one object or watch event. Default: 16 MiB.
    pub max_object_size: usize,
    /// Whether built-in kinds and metadata come as protobuf, where the type loses nothing by that. Default: true.
    pub protobuf: bool,
    /// Whether lists are streamed over a watch, where the server serves that. Default: true.
    pub streaming_lists: bool,
    /// Confines each query that names no namespace to these, unless it is cluster-wide or its kind cluster-scoped. Default: all.
    pub namespaces: BTreeSet<String>,
    /// Where to record metrics. Default: nowhere.
    pub metrics: Option<InformerMetrics>,
}

impl Default for Options {
    fn default() -> Self {
        let Limits { silence_timeout, page_size, max_object_size, .. } = Limits::default();
        let (cluster_name, watch_max_delay) = ("local".into(), Duration::from_secs(30));
        Self {
            cluster_name,
            silence_timeout,
            watch_max_delay,
            page_size,
            max_object_size,
            protobuf: true,
            streaming_lists: true,
            namespaces: BTreeSet::new(),
            metrics: None,
        }
    }
}

impl From<&Options> for Limits {
    fn from(options: &Options) -> Self {
        let mut limits = Self::default();
        (limits.silence_timeout, limits.page_size) = (options.silence_timeout, options.page_size);
        limits.max_object_size = options.max_object_size;
        limits
    }
}

/// Starts the informers of one cluster, so that callers who want the same objects share one watch. It does not keep
/// them running: an informer stops when its last handle is dropped.
#[derive(Clone, derive_more::Debug)]
#[debug("{_0:?}")]
pub struct Informers(pub(super) Arc<Factory>);

/// How a framework takes part in the work of a factory's informers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hooks {
    /// Makes a value that stays beside a version of an object. It is not called for metadata or for transformed objects.
    pub attach: Option<Attach>,
    /// Runs before each read.
    pub on_read: Option<OnRead>,
}

/// What is behind an [`Informers`].
#[derive(derive_more::Debug)]
#[debug("Informers({options:?})")]
pub struct Factory {
    hooks: Hooks,
    client: Client,
    options: Options,
    /// Each informer, and whether it may be shared.
    started: Mutex<Vec<(Weak<Running>, bool)>>,
}

impl Informers {
    /// A factory with the default [`Options`].
    pub fn new(client: kube::Client) -> Self {
        Self::with_options(client, Options::default())
    }

    /// A factory with these options.
    pub fn with_options(client: kube::Client, options: Options) -> Self {
        Factory::start(Client::builder((&options).into()).wrap(client), options, Hooks::default())
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.0.options
    }
}

impl Factory {
    /// A factory on watchkeep's own client, whose limits take the place of those in `options`.
    pub fn start(client: Client, options: Options, hooks: Hooks) -> Informers {
        Informers(Arc::new(Self { hooks, client, options, started: Mutex::default() }))
    }

    /// The factory behind `informers`.
    pub fn of(informers: &Informers) -> &Self {
        &informers.0
    }

    /// The format in which its informers of `K` list and watch.
    pub fn encoding<K: Object>(&self, kind: &Kind) -> Encoding {
        if self.options.protobuf { Encoding::best_for::<K>(kind) } else { Encoding::Json }
    }

    /// The namespaces in which to run `query`. `None` is the whole cluster.
    pub fn namespaces(&self, kind: &Kind, query: &Query) -> BTreeSet<Option<String>> {
        let confined = &self.options.namespaces;
        match query.only_namespace() {
            None if !confined.is_empty()
                && !kind.is_cluster_scoped()
                && !query.is_cluster_wide() =>
            {
                confined.iter().cloned().map(Some).collect()
            }
            namespace => [namespace.map(Into::into)].into(),
        }
    }

    pub(super) fn obtain(
        &self,
        spec: Spec,
        encoding: Encoding,
        decoder: Decoder,
        shareable: bool,
    ) -> Arc<Running> {
        let mut started = self.started.lock();
        started.retain(|(running, _)| running.strong_count() > 0);
        let candidates = started.iter().filter(|(_, shared)| shareable && *shared);
        let mut candidates = candidates.filter_map(|(running, _)| running.upgrade());
        if let Some(running) = candidates.find(|running| running.spec == spec) {
            return running;
        }
        let Options { metrics, cluster_name, watch_max_delay, streaming_lists, .. } = &self.options;
        let counters = Counters::new(metrics.as_ref(), cluster_name, &spec.kind);
        let target = Target {
            client: self.client.clone(),
            cluster: cluster_name.clone(),
            kind: spec.kind.clone(),
            query: spec.query.clone(),
            encoding,
            streaming_lists: *streaming_lists,
            max_delay: *watch_max_delay,
        };
        let running = Arc::new(Running::new(spec, target, counters, decoder, self.hooks.attach));
        self.hooks.on_read.into_iter().for_each(|hook| AnyInformer(running.clone()).on_read(hook));
        metrics.iter().for_each(|metrics| metrics.track(Arc::<Running>::downgrade(&running)));
        started.push((Arc::downgrade(&running), shareable));
        running
    }

    /// The informers that are running.
    pub fn all(&self) -> Vec<AnyInformer> {
        let started = self.started.lock();
        started.iter().filter_map(|(running, _)| running.upgrade().map(AnyInformer)).collect()
    }

    /// Has each cache catch up with the server as it is now. The future ends when each has, apart from those that are
    /// failing, still filling, or [`triggers_only`](crate::InformerBuilder::triggers_only).
    ///
    /// For each watch it costs a list of one object and, unless the cache is at that list's version, a watch of a second.
    pub fn catch_up(&self) -> impl Future<Output = ()> + Send + use<> {
        let now = Instant::now();
        let read = self.all().into_iter().filter(|informer| !informer.0.spec.triggers_only);
        let waits = read.map(|informer| {
            let shared = informer.0.shared.clone();
            shared.scopes.all().iter().for_each(|scope| scope.want(now));
            async move { shared.scopes.wait_while(|scopes| scopes.is_catching_up(now)).await }
        });
        join_all(Vec::from_iter(waits)).map(drop)
    }

    /// The running informers of this kind, in any version and of any type.
    pub fn of_kind(&self, kind: &Kind) -> Vec<AnyInformer> {
        let mut all = self.all();
        all.retain(|informer| informer.kind().same_objects(kind));
        all
    }

    /// The JSON of an object at `version`, with the fields that its type lacks, if a current cache has that.
    ///
    /// It may lack `apiVersion`, `kind` and `managedFields`. The first object from an informer's lists, and the first
    /// from its watches, are checked against a GET. A transformed or [confidential](Kind::is_confidential) object has none.
    pub async fn cached_json(
        &self,
        kind: &Kind,
        key: &Key,
        version: &str,
    ) -> Result<Option<Encoded<'static>>, ApiError> {
        let found = self.of_kind(kind).into_iter().find_map(|AnyInformer(running)| {
            let Running { spec, shared, is_whole, .. } = &*running;
            let cached = shared.store.cache.read().version(key)?.1.clone();
            let source = usize::from(cached.is_listed);
            let has_it = spec.kind.resource == kind.resource
                && !(spec.kind.metadata_only || kind.metadata_only)
                && cached.id.resource_version() == version
                && *is_whole[source].lock() != Some(false)
                && shared.scopes.of(key.namespace())?.status().is_synced();
            let json = has_it.then(|| shared.store.codec.encoded(&cached))??;
            // Protobuf cannot be written back with the fields that we do not know.
            matches!(json.encoding, Encoding::Json).then_some((running, source, json))
        });
        let Some((running, source, json)) = found else { return Ok(None) };
        if *running.is_whole[source].lock() == Some(true) {
            return Ok(Some(json));
        }
        let read: DynamicObject =
            self.client.call(Call::new(kind, key, CallVerb::Get)).await?.decode()?;
        if read.metadata.resource_version.as_deref() != Some(version) {
            return Ok(None);
        }
        let cached = json.identify().decode::<DynamicObject>(kind);
        let is_whole = cached.is_ok_and(|it| (it.metadata, it.data) == (read.metadata, read.data));
        *running.is_whole[source].lock().get_or_insert(true) &= is_whole;
        Ok(is_whole.then_some(json))
    }
}
