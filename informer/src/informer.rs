use std::{fmt, hash::Hash, marker::PhantomData, sync::Arc, time::Duration};

use futures::{Stream, stream};
use kube::core::ApiResource;

use crate::{
    CacheError, Event, Index, Key, Listing, Object, Registration, Source, Status, Subscription,
    hub::{Hub, Owner},
};

/// A cache of one kind of object, kept current in the background.
///
/// Clones share the cache. It stops when the last clone, index, registration and subscription are gone.
/// Reads never wait for the network.
pub struct Informer<K> {
    pub(crate) owner: Arc<Owner>,
    objects: PhantomData<fn() -> K>,
}

impl<K: Object> Informer<K> {
    pub(crate) fn new(owner: Arc<Owner>) -> Self {
        Self { owner, objects: PhantomData }
    }

    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.owner.0
    }

    /// The names that the server knows this kind by.
    pub fn resource(&self) -> &ApiResource {
        &self.hub().subject.kind.resource
    }

    /// The object, or `None` if it does not exist or lies outside the informer's query and namespaces.
    ///
    /// Fails if the object cannot be decoded, or its namespace has not been listed yet.
    pub fn get(&self, key: &Key) -> Result<Option<Arc<K>>, CacheError> {
        let hub = self.hub();
        let cache = hub.cache.read();
        match cache.get(key)?.cloned() {
            Some(kept) => {
                drop(cache);
                Ok(Some(hub.codec.open(&kept)?))
            }
            None => {
                hub.scope_of(key.namespace()).and_then(|s| hub.unlisted(&s)).map_or(Ok(None), Err)
            }
        }
    }

    /// All objects.
    pub fn list(&self) -> Listing<K> {
        self.listing(None)
    }

    /// The objects of one namespace. This does not scan the others.
    pub fn list_in(&self, namespace: &str) -> Listing<K> {
        self.listing(Some(namespace))
    }

    fn listing(&self, namespace: Option<&str>) -> Listing<K> {
        let cache = self.hub().cache.read();
        let kept = cache.readable(namespace).map(|(_, kept)| kept.clone()).collect();
        let gaps = self.hub().gaps(&cache, namespace);
        drop(cache);
        self.hub().listing(kept, gaps)
    }

    /// Files every object, present and future, under the values that `values` returns for it.
    ///
    /// `values` runs while the cache is locked, so it must not read this informer. If it panics, that
    /// object is left out of the index.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::Pod, watchkeep_informer::Informer};
    /// # fn example(pods: Informer<Pod>) {
    /// let by_node = pods.index(|pod| pod.spec.as_ref()?.node_name.clone());
    /// let on_first = by_node.get("node-1").readable();
    /// # }
    /// ```
    pub fn index<V, I>(&self, values: impl Fn(&K) -> I + Send + Sync + 'static) -> Index<K, V>
    where
        V: Clone + Eq + Hash + Send + Sync + 'static,
        I: IntoIterator<Item = V>,
    {
        Index::new(self.clone(), Box::new(move |object| values(object).into_iter().collect()))
    }

    /// Whether the cache has been filled. It says nothing of freshness; [`status`](Self::status) does.
    ///
    /// Of several namespaces, those that are failing do not hold back the rest. It turns false again only
    /// when the set of namespaces changes.
    pub fn has_synced(&self) -> bool {
        self.hub().has_synced()
    }

    /// Waits for [`has_synced`](Self::has_synced), however long that takes. Cancelling changes nothing.
    pub async fn synced(&self) {
        self.hub().synced().await;
    }

    /// How it is doing. Of several namespaces, the worst counts.
    pub fn status(&self) -> Status {
        self.hub().status()
    }

    /// How one namespace is doing, or `None` if it is not watched.
    pub fn status_in(&self, namespace: &str) -> Option<Status> {
        self.hub().scope_of(Some(namespace)).map(|scope| scope.status())
    }

    /// The status now, and again whenever that of any namespace changes. A slow reader gets the latest.
    pub fn statuses(&self) -> impl Stream<Item = Status> + Send + use<K> {
        let mut changes = self.hub().status_changed.subscribe();
        changes.mark_changed();
        stream::unfold((self.clone(), changes), |(informer, mut changes)| async move {
            changes.changed().await.ok()?;
            Some((informer.status(), (informer, changes)))
        })
    }

    /// Lists again now, cutting short a backoff. An open watch outlives withdrawn rights; a list does not.
    pub fn relist(&self) {
        self.hub().scopes().iter().for_each(|scope| scope.relist.notify_one());
    }

    /// As [`relist`](Self::relist), for the watch that covers one namespace.
    pub fn relist_in(&self, namespace: &str) {
        self.hub().scope_of(Some(namespace)).inspect(|scope| scope.relist.notify_one());
    }

    /// See [`Source::on_event`].
    pub fn on_event(&self, handler: impl Fn(&Event<K>) + Send + Sync + 'static) -> Registration {
        Source::from(self).on_event(handler)
    }

    /// See [`Source::subscribe`].
    pub fn subscribe(&self) -> Subscription<K> {
        Source::from(self).subscribe()
    }

    /// See [`Source::when`].
    pub fn when(&self, predicate: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Source<K> {
        Source::from(self).when(predicate)
    }

    /// See [`Source::only`].
    pub fn only(&self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Source<K> {
        Source::from(self).only(filter)
    }

    /// See [`Source::resync`].
    pub fn resync(&self, period: Duration) -> Source<K> {
        Source::from(self).resync(period)
    }

    /// See [`Source::optional`].
    pub fn optional(&self) -> Source<K> {
        Source::from(self).optional()
    }
}

impl<K> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self { owner: self.owner.clone(), objects: PhantomData }
    }
}

impl<K> fmt::Debug for Informer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hub = &self.owner.0;
        let kind = hub.subject.kind.to_string();
        f.debug_struct("Informer").field("kind", &kind).field("status", &hub.status()).finish()
    }
}

/// An informer over a set of namespaces that can change, with one watch for each.
///
/// It dereferences to the [`Informer`] that shows them all as one cache.
pub struct NamespacedInformer<K>(pub(crate) Informer<K>);

impl<K: Object> NamespacedInformer<K> {
    /// Watches exactly these namespaces from now on.
    ///
    /// The objects of a namespace that is left out leave the cache, as tombstones.
    pub fn set_namespaces(&self, namespaces: impl IntoIterator<Item = impl Into<String>>) {
        self.0.hub().set_scopes(namespaces.into_iter().map(|name| Some(name.into())).collect());
    }
}

impl<K> std::ops::Deref for NamespacedInformer<K> {
    type Target = Informer<K>;

    fn deref(&self) -> &Informer<K> {
        &self.0
    }
}

impl<K> Clone for NamespacedInformer<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for NamespacedInformer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
