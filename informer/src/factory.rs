use std::{
    any::TypeId,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use kube::core::{ApiResource, DynamicObject};
use parking_lot::Mutex;

use crate::{
    ApiError, Informer, InformerBuilder, InformerMetrics, Key, Listing, Object, Query,
    codec::Decoder,
    decode::{Raw, parse},
    hub::{Hub, Owner, Subject},
    kind::Kind,
    list::Lister,
    metrics::Counters,
    wire::{Throttle, Wire},
};

/// Settings for all the informers of one factory. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The cluster's name in logs and metrics. Default: `local`.
    pub cluster_name: String,
    /// A connection that goes silent is replaced within this time. Default: 25 s.
    pub silence_timeout: Duration,
    /// Waits after failures double from 0.8 s up to this, and are then stretched by up to as much again.
    /// Default: 30 s.
    pub watch_max_delay: Duration,
    /// Objects in each page of a list. Default: 500.
    pub page_size: u32,
    /// The most bytes in one object or watch event. Default: 16 MiB.
    pub max_object_size: usize,
    /// Where to record metrics. Default: nowhere.
    pub metrics: Option<InformerMetrics>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cluster_name: "local".into(),
            silence_timeout: Duration::from_secs(25),
            watch_max_delay: Duration::from_secs(30),
            page_size: 500,
            max_object_size: 16 << 20,
            metrics: None,
        }
    }
}

impl Options {
    /// How long to wait for bytes that are due. The rest of the timeout is for the replacement.
    #[doc(hidden)]
    pub fn patience(&self) -> Duration {
        self.silence_timeout.mul_f64(0.8)
    }
}

/// Starts the informers of one cluster, so that those who want the same objects share one watch.
///
/// It does not keep them running: an informer stops when its last user lets go.
#[derive(Clone)]
pub struct Informers(Arc<Factory>);

struct Factory {
    wire: Wire,
    /// Each informer, and whether it may be shared.
    started: Mutex<Vec<(Weak<Owner>, bool)>>,
}

impl Informers {
    /// A factory with the default [`Options`].
    pub fn new(client: kube::Client) -> Self {
        Self::with_options(client, Options::default())
    }

    /// A factory with these options.
    pub fn with_options(client: kube::Client, options: Options) -> Self {
        Self::throttled(client, options, None)
    }

    /// Lists wait for `throttle` first, outside their deadline.
    #[doc(hidden)]
    pub fn throttled(client: kube::Client, options: Options, throttle: Option<Throttle>) -> Self {
        let wire = Wire { client, options, throttle };
        Self(Arc::new(Factory { wire, started: Mutex::default() }))
    }

    /// Describes an informer of `K`. With `PartialObjectMeta<K>`, the server sends metadata only.
    pub fn of<K: Object<DynamicType = ()>>(&self) -> InformerBuilder<K> {
        InformerBuilder::new(self.clone(), Kind::of::<K>(&()))
    }

    /// Describes an informer of a kind that is known only at run time.
    pub fn dynamic(&self, resource: &ApiResource) -> InformerBuilder<DynamicObject> {
        InformerBuilder::new(self.clone(), Kind::of::<DynamicObject>(resource))
    }

    pub(crate) fn obtain(&self, subject: Subject, decoder: Decoder, shareable: bool) -> Arc<Owner> {
        let mut started = self.0.started.lock();
        started.retain(|(owner, _)| owner.strong_count() > 0);
        let candidates = started.iter().filter(|(_, shared)| shareable && *shared);
        let mut candidates = candidates.filter_map(|(owner, _)| owner.upgrade());
        if let Some(owner) = candidates.find(|owner| owner.0.subject == subject) {
            return owner;
        }
        let Options { metrics, cluster_name, .. } = &self.0.wire.options;
        let counters = Counters::new(metrics.as_ref(), cluster_name, &subject.kind);
        let hub = Hub::new(subject, self.0.wire.clone(), counters, decoder);
        let owner = Arc::new(Owner(Arc::new(hub)));
        metrics.iter().for_each(|metrics| metrics.track(&owner));
        started.push((Arc::downgrade(&owner), shareable));
        owner
    }

    pub(crate) fn running(&self, kind: &Kind) -> Vec<Arc<Owner>> {
        let started = self.0.started.lock();
        let running = started.iter().filter_map(|(owner, _)| owner.upgrade());
        running.filter(|owner| owner.0.subject.kind.same_objects(kind)).collect()
    }

    /// The object, if some informer holds it untransformed.
    #[doc(hidden)]
    pub fn cached<K: Object>(&self, kind: &Kind, key: &Key) -> Option<Arc<K>> {
        let whole = self.running(kind).into_iter().filter(|owner| {
            let subject = &owner.0.subject;
            subject.rust_type == TypeId::of::<K>()
                && subject.kind == *kind
                && subject.transform.is_none()
        });
        whole.into_iter().find_map(|owner| Informer::<K>::new(owner).get(key).ok()?)
    }

    /// One list from the server, cached nowhere.
    #[doc(hidden)]
    pub async fn list<K: Object>(
        &self,
        kind: &Kind,
        query: &Query,
    ) -> Result<Listing<K>, ApiError> {
        let lister = Lister {
            wire: &self.0.wire,
            kind,
            query,
            namespace: query.namespace.as_deref(),
            eager: false,
        };
        let mut take = |raw: &Raw| parse(&raw.json(false)).map_err(|why| raw.unreadable(kind, why));
        let mut listing = Listing { objects: Vec::new(), gaps: Vec::new() };
        for item in lister.list(&mut take).await?.items {
            match item {
                Ok(object) => listing.objects.push(Arc::new(object)),
                Err(error) => listing.gaps.push(error.into()),
            }
        }
        listing.objects.sort_by_cached_key(|object| Key::of(object));
        Ok(listing)
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.0.wire.options
    }
}

impl fmt::Debug for Informers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Informers").field("options", self.options()).finish_non_exhaustive()
    }
}
