//! The way to an API server. A request passes the guard, then the meter, then the transport.

mod borrowed;
mod call;
mod dial;
mod guard;
mod meter;
mod pool;
mod transport;

use std::{
    fmt,
    sync::{Arc, Weak},
};

use futures::future::join_all;
use parking_lot::Mutex;
use prometheus::Registry;
use watchkeep_informer::{InformerMetrics, Informers, Options};

pub(crate) use self::call::{Call, Caller};
use self::{guard::Guard, meter::ClientMetrics};
use crate::{Settings, SetupError, cx::Respelt, election::Fence, events::Recorder};

/// One cluster: its client and its shared informers. Clones share both.
#[derive(Clone)]
pub struct Cluster(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub informers: Informers,
    pub caller: Caller,
    /// Outside the request limit and the leader's fence: for the election alone.
    pub unguarded: Caller,
    pub recorder: Recorder,
    pub respelt: Respelt,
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
        self.0.caller.client.clone()
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.informers().options().cluster_name).finish()
    }
}

/// Connects to further clusters with a manager's settings, metrics and leadership.
#[derive(Clone)]
pub struct Connector {
    settings: Arc<Settings>,
    user_agent: String,
    fence: Fence,
    client_metrics: ClientMetrics,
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
        let client_metrics = ClientMetrics::register(registry)?;
        let informer_metrics = InformerMetrics::register(registry)?;
        Ok(Self {
            settings,
            user_agent,
            fence,
            client_metrics,
            informer_metrics,
            clusters: Arc::default(),
        })
    }

    /// Prepares a connection; nothing is sent yet. `name` labels its logs and informer metrics.
    ///
    /// Its connections and request metrics go when the cluster and its informers have been dropped.
    pub fn connect(&self, name: &str, config: kube::Config) -> Result<Cluster, SetupError> {
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let host = format!("{}{port}", url.host().unwrap_or_default());
        Ok(self.adopt(name, &host, transport::connect(config, self.settings.silence_timeout)?))
    }

    pub(crate) fn borrow(&self, name: &str, client: kube::Client) -> Cluster {
        // A finished client does not tell where it points.
        self.adopt(name, "unknown", borrowed::wrap(client, self.settings.silence_timeout))
    }

    fn adopt(&self, name: &str, host: &str, client: kube::Client) -> Cluster {
        let mut options = Options::default();
        options.cluster_name = name.into();
        options.silence_timeout = self.settings.silence_timeout;
        options.watch_max_delay = self.settings.watch_max_delay;
        options.max_object_size = self.settings.max_object_size;
        options.metrics = Some(self.informer_metrics.clone());

        let meter = self.client_metrics.meter(host);
        let metered = meter.clone().wrap(client, &self.user_agent);
        let guard = Guard::new(&self.settings, options.patience(), self.fence.clone(), meter);
        let caller = Caller::new(guard.clone().wrap(metered.clone()), &options);
        let parts = Arc::new(Parts {
            recorder: Recorder::new(caller.clone()),
            respelt: Respelt::new(),
            caller,
            unguarded: Caller::new(metered.clone(), &options),
            informers: Informers::throttled(metered, options, Some(guard.throttle())),
        });
        let mut clusters = self.clusters.lock();
        clusters.retain(|other| other.strong_count() > 0);
        clusters.push(Arc::downgrade(&parts));
        Cluster(parts)
    }

    /// Waits for the Events recorded so far in every cluster. The caller sets the deadline.
    pub(crate) async fn flush_events(&self) {
        let clusters = Vec::from_iter(self.clusters.lock().iter().filter_map(Weak::upgrade));
        join_all(clusters.iter().map(|cluster| cluster.recorder.flush())).await;
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("user_agent", &self.user_agent).finish_non_exhaustive()
    }
}
