use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, Once,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use k8s_openapi::{Metadata, NamespaceResourceScope};
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{task::coop::unconstrained, time::timeout};
use watchkeep_client::Client;
use watchkeep_informer::{
    ApiError, Event, Informer, InformerBuilder, InformerMetrics, Informers, Key, Object, Options,
    Query, Registration, Source, Subscription, untyped::Factory,
};
use watchkeep_testkit::{
    Access, ControlPlane, DEADLINE, HttpProxy, Kind, Lease, Match, Metrics, Pool, Seen, TcpProxy,
    ensure, ensure_eq, eventually,
};

pub type Outcome<T = ()> = watchkeep_testkit::Check<T>;

pub static POOL: Pool = Pool::new();
/// Without its watch cache, a server streams lists on any etcd.
pub static STREAMING: Pool = Pool::with(|| {
    ControlPlane::builder().flag("--feature-gates=WatchList=true").flag("--watch-cache=false")
});
pub const WIDGET: Kind = ("example.com/v1", "Widget");
pub const CONFIG_MAP: Kind = ("v1", "ConfigMap");

/// The schema takes anything, so the server can hold what [`Widget`] cannot.
pub fn crd(kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    });
    crd.to_string()
}

#[derive(Debug, Deserialize)]
pub struct Widget {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    #[serde(skip)]
    token: Option<Arc<()>>,
}

#[derive(Debug, Deserialize)]
pub struct Spec {
    pub size: u32,
}

impl k8s_openapi::Resource for Widget {
    const API_VERSION: &str = WIDGET.0;
    const GROUP: &str = "example.com";
    const KIND: &str = WIDGET.1;
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "widgets";
    type Scope = NamespaceResourceScope;
}

impl Metadata for Widget {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

pub fn widget(namespace: &str, name: &str, size: impl Into<Value>) -> Value {
    let (metadata, size) = (json!({"namespace": namespace, "name": name}), size.into());
    json!({"apiVersion": WIDGET.0, "kind": WIDGET.1, "metadata": metadata, "spec": {"size": size}})
}

/// Counts an informer's decodings, and the decoded objects that exist.
#[derive(Default)]
pub struct Census(Arc<Counts>);

#[derive(Default)]
struct Counts {
    /// Each decoded object holds a clone.
    token: Arc<()>,
    decoded: AtomicUsize,
    peak: AtomicUsize,
}

impl Census {
    pub fn transform(&self) -> impl Fn(&mut Widget) + use<> {
        let census = Self(self.0.clone());
        move |widget| {
            widget.token = Some(census.0.token.clone());
            census.0.decoded.fetch_add(1, Ordering::Relaxed);
            census.0.peak.fetch_max(census.alive(), Ordering::Relaxed);
        }
    }

    pub fn decoded(&self) -> usize {
        self.0.decoded.load(Ordering::Relaxed)
    }

    pub fn alive(&self) -> usize {
        Arc::strong_count(&self.0.token) - 1
    }

    pub fn most_alive(&self) -> usize {
        self.0.peak.load(Ordering::Relaxed)
    }
}

/// A namespace of its own, and a factory whose requests pass through both proxies. As in production, its lists stream
/// where the server can, and its client pings.
pub struct Rig {
    pub informers: Informers,
    pub tcp: TcpProxy,
    pub http: HttpProxy,
    pub namespace: String,
    pub plane: ControlPlane,
    registry: Registry,
    _lease: Option<Lease>,
}

impl Rig {
    pub async fn shared() -> Outcome<Self> {
        Self::shared_in(&POOL).await
    }

    pub async fn shared_in(pool: &'static Pool) -> Outcome<Self> {
        static INSTALLING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let plane = pool.shared().await?;
        let _alone = INSTALLING.lock().await;
        Self::on(plane, None).await
    }

    /// Its lists are pages of JSON, for tests that count or break them.
    pub async fn paged() -> Outcome<Self> {
        let rig = Self::shared().await?;
        Ok(Self { http: rig.http.plain(), ..rig })
    }

    /// For tests that expire watches.
    pub async fn leased(pool: &'static Pool) -> Outcome<Self> {
        let lease = pool.lease().await?;
        Self::on(lease.clone(), Some(lease)).await
    }

    async fn on(plane: ControlPlane, lease: Option<Lease>) -> Outcome<Self> {
        record_logs();
        plane.install_crds(crd(WIDGET.1)).await?;
        let namespace = plane.fresh_namespace().await?;
        let http = HttpProxy::start(&plane).await?;
        let tcp = TcpProxy::start(&http).await?;
        let (registry, mut options) = (Registry::new(), Options::default());
        options.metrics = Some(InformerMetrics::register(&registry)?);
        options.watch_max_delay = Duration::from_millis(50);
        // So that no watch ends by itself during a test.
        options.silence_timeout = Duration::from_secs(600);
        let informers = factory(plane.access().via(&tcp), options)?;
        Ok(Self { informers, tcp, http, namespace, plane, registry, _lease: lease })
    }

    /// Replaces the factory.
    pub fn reconnect(&mut self, access: Access, adjust: impl FnOnce(&mut Options)) -> Outcome {
        let mut options = self.informers.options().clone();
        adjust(&mut options);
        self.informers = factory(access.via(&self.tcp), options)?;
        Ok(())
    }

    pub fn with(mut self, adjust: impl FnOnce(&mut Options)) -> Outcome<Self> {
        self.reconnect(self.plane.access(), adjust)?;
        Ok(self)
    }

    /// Replaces the factory with one on `kube`'s client, whose watches are shorter than `silence_timeout`.
    pub fn without_pings(self, silence_timeout: Duration) -> Outcome<Self> {
        let mut options = self.informers.options().clone();
        options.silence_timeout = silence_timeout;
        let client = self.plane.access().via(&self.tcp).client()?;
        Ok(Self { informers: Informers::with_options(client, options), ..self })
    }

    pub fn query(&self) -> Query {
        Query::all().namespace(&self.namespace)
    }

    pub fn widgets(&self) -> InformerBuilder<Widget> {
        self.informers.of().matching(self.query())
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    /// Creates or updates a Widget. A size that is not a number makes it undecodable.
    pub async fn put(&self, name: &str, size: impl Into<Value>) -> Outcome<Value> {
        Ok(self.plane.apply(&widget(&self.namespace, name, size)).await?)
    }

    /// Creates `w000`, `w001` and so on, each with its number as its size.
    pub async fn fill(&self, count: u32) -> Outcome {
        let all = (0..count).map(|n| widget(&self.namespace, &format!("w{n:03}"), n));
        Ok(self.plane.create_all(all).await?)
    }

    pub async fn label(&self, name: &str, labels: Value) -> Outcome<Value> {
        let patch = json!({"metadata": {"labels": labels}});
        Ok(self.plane.patch(WIDGET, &self.key(name).to_string(), &patch).await?)
    }

    pub async fn delete(&self, name: &str) -> Outcome<bool> {
        Ok(self.plane.delete(WIDGET, &self.key(name).to_string()).await?)
    }

    /// The version of each Widget on the server.
    pub async fn live(&self) -> Outcome<BTreeMap<Key, String>> {
        let list = self.plane.list(WIDGET, Some(&self.namespace)).await?;
        let metas = list.iter().map(|object| ObjectMeta::deserialize(&object["metadata"]));
        Ok(metas.map(|meta| meta.map(|meta| versioned(&meta))).collect::<Result<_, _>>()?)
    }

    pub async fn cache_equals_the_server(&self, informer: &Informer<Widget>) {
        eventually("the cache equals a live list", async || {
            let cached = informer.list().complete()?;
            let cached = BTreeMap::from_iter(cached.iter().map(|w| versioned(&w.metadata)));
            ensure_eq!(cached, self.live().await?);
            Ok(())
        })
        .await;
    }

    pub fn lists(&self) -> Vec<Seen> {
        self.reads().0
    }

    /// How often a list was asked for, as a page or as a stream.
    pub fn list_requests(&self) -> usize {
        self.lists().len() + self.http.seen(Match::any().param("sendInitialEvents")).len()
    }

    /// The lists of one object that look for a rollback.
    pub fn version_checks(&self) -> Vec<Seen> {
        self.reads().1
    }

    fn reads(&self) -> (Vec<Seen>, Vec<Seen>) {
        let reads = self.http.seen(Match::any().reads()).into_iter();
        reads.partition(|read| read.param("limit") != Some("1"))
    }

    pub fn watches(&self) -> Vec<Seen> {
        self.http.seen(Match::any().watches())
    }

    /// Waits until exactly this many watches are open.
    pub async fn watching(&self, count: usize) {
        eventually("the watches are open", async || {
            ensure_eq!(self.http.open_watches(Match::any()), count);
            Ok(())
        })
        .await;
    }

    /// Waits for the watch request with this index.
    pub async fn watch_request(&self, index: usize) -> Seen {
        eventually("a watch is requested", async || {
            Ok(self.watches().get(index).cloned().ok_or("not yet")?)
        })
        .await
    }

    /// Sends a made-up line on the one open watch.
    pub async fn inject(&self, line: impl AsRef<[u8]>) {
        self.watching(1).await;
        assert_eq!(self.http.inject(Match::any(), line).await, 1);
    }

    /// The sum of a `watchkeep_informer_*` metric.
    pub fn metric(&self, name: &str) -> f64 {
        let page = TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap();
        Metrics::parse(&page).unwrap().sum(&format!("watchkeep_informer_{name}"), &[])
    }

    /// The log lines of informers of this namespace.
    pub fn log(&self) -> String {
        let (log, quoted) = (LOG.lock(), format!("\"{}", self.namespace));
        let log = String::from_utf8_lossy(&log);
        Vec::from_iter(log.lines().filter(|line| line.contains(&quoted))).join("\n")
    }

    pub async fn logs(&self, text: &str) {
        eventually("a line is logged", async || {
            let log = self.log();
            ensure!(log.contains(text), "no {text:?} in: {log}");
            Ok(())
        })
        .await;
    }
}

fn factory(access: Access, options: Options) -> Outcome<Informers> {
    let client = Client::builder((&options).into()).connect(access.config())?;
    Ok(Factory::start(client, options, Default::default()))
}

pub fn versioned(meta: &ObjectMeta) -> (Key, String) {
    (meta.into(), meta.resource_version.clone().unwrap_or_default())
}

pub async fn synced<K: Object>(informer: Informer<K>) -> Informer<K> {
    let waited = timeout(DEADLINE, informer.synced()).await;
    assert!(waited.is_ok(), "never synced: {informer:?}");
    informer
}

pub async fn failure<K: Object>(informer: &Informer<K>) -> ApiError {
    eventually("it fails", async || Ok(informer.status().error().cloned().ok_or("no error")?)).await
}

pub async fn healthy<K: Object>(informer: &Informer<K>) {
    eventually("its status is synced", async || {
        ensure!(informer.status().is_synced(), "{informer:?}");
        Ok(())
    })
    .await;
}

pub fn names<K: Object>(objects: Vec<Arc<K>>) -> Vec<String> {
    objects.iter().map(|object| Key::of(object).name().to_owned()).collect()
}

/// An event in a few words, such as `updated a 1 2`: what happened, the name, and the sizes.
pub fn words(event: &Event<Widget>) -> String {
    let what = match event {
        Event::Added { initial: true, .. } => "listed",
        Event::Added { .. } => "added",
        Event::Updated { .. } => "updated",
        Event::Resynced { .. } => "resynced",
        Event::Deleted { tombstone: true, .. } => "tombstone",
        Event::Deleted { .. } => "deleted",
        Event::Unreadable { .. } => "unreadable",
        Event::UnreadableDeleted { .. } => "unreadable-deleted",
        _ => "unknown",
    };
    let sizes: String = event.objects().map(|widget| format!(" {}", widget.spec.size)).collect();
    format!("{what} {}{sizes}", event.key().name())
}

/// All that a stream has ready.
pub fn drain(stream: &mut Subscription<Widget>) -> Vec<Event<Widget>> {
    std::iter::from_fn(|| unconstrained(stream.next()).now_or_never()?).collect()
}

/// A handler that writes down its events.
pub struct Recorder {
    heard: Arc<Mutex<Vec<String>>>,
    _registration: Registration,
}

impl Recorder {
    pub fn new(source: impl Into<Source<Widget>>) -> Self {
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let inbox = heard.clone();
        let registration = source.into().on_event(move |event| inbox.lock().push(words(event)));
        Self { heard, _registration: registration }
    }

    /// The next `count` events.
    pub async fn take(&self, count: usize) -> Vec<String> {
        eventually("the events arrive", async || {
            let mut heard = self.heard.lock();
            ensure!(heard.len() >= count, "only {heard:?}");
            Ok(heard.drain(..count).collect())
        })
        .await
    }

    pub async fn hears(&self, expected: &[&str]) {
        assert_eq!(self.take(expected.len()).await, expected);
    }
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn record_logs() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let logger = tracing_subscriber::fmt().with_env_filter("watchkeep_informer=trace");
        logger.with_ansi(false).with_writer(|| LogWriter).init();
    });
}
