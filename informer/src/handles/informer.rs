use std::{fmt, hash::Hash, marker::PhantomData, sync::Arc, time::Duration};

use futures::{Stream, stream};
use kube::core::ApiResource;

use super::{
    any::AnyInformer,
    declared,
    running::{Running, Shared},
};
use crate::{
    CacheError, Event, Index, Key, Listing, Object, Registration, Source, Status, Subscription,
};

/// A cache of one kind of object, kept current in the background. Reads never wait for the network. Clones share the
/// cache. The informer stops when its last clone, index, registration and subscription are dropped.
pub struct Informer<K> {
    pub(super) running: Arc<Running>,
    objects: PhantomData<fn() -> K>,
}

impl<K: Object> Informer<K> {
    pub(super) fn new(running: Arc<Running>) -> Self {
        Self { running, objects: PhantomData }
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.running.shared
    }

    /// The group, version, kind and plural of its objects.
    pub fn resource(&self) -> &ApiResource {
        &self.running.spec.kind.resource
    }

    /// The same informer, for code that does not know `K`.
    pub fn as_any(&self) -> AnyInformer {
        AnyInformer(self.running.clone())
    }

    /// The object, or `None` if it does not exist or lies outside the informer's query and namespaces.
    ///
    /// Fails if the object cannot be decoded, or its namespace has not been listed yet. In a sync it also fails
    /// while that namespace's watch is failing. A cluster-scoped kind ignores a namespace in the key.
    pub fn get(&self, key: &Key) -> Result<Option<Arc<K>>, CacheError> {
        declared::check(&self.running);
        let shared = self.shared();
        declared::outdated(|| shared.scopes.of(key.namespace())).map_or(Ok(()), Err)?;
        let cache = shared.store.cache.read();
        match cache.get(&cache.resolve(key))?.cloned() {
            Some(kept) => {
                drop(cache);
                Ok(Some(shared.store.codec.open(&kept)?))
            }
            None => {
                shared.scopes.of(key.namespace()).and_then(|s| s.unlisted()).map_or(Ok(None), Err)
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
        declared::check(&self.running);
        let cache = self.shared().store.cache.read();
        let kept = cache.readable(namespace).map(|(_, kept)| kept.clone()).collect();
        let gaps = self.shared().gaps(&cache, namespace);
        drop(cache);
        self.shared().store.listing(kept, gaps)
    }

    /// Indexes every object, present and future, under the values that `values` returns for it.
    ///
    /// `values` runs on the informer's task when an object changes. It may read any cache, but is not run
    /// again when that other cache changes. If it panics, that object is left out of the index.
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

    /// Whether the cache has been filled. To learn whether it is still current, use [`status`](Self::status).
    ///
    /// With several namespaces, it is true once one has synced and each of the others has synced or is failing. It
    /// becomes false again only when the set of namespaces changes.
    pub fn has_synced(&self) -> bool {
        self.shared().scopes.has_synced()
    }

    /// Waits for [`has_synced`](Self::has_synced), however long that takes. Cancelling changes nothing.
    pub async fn synced(&self) {
        self.shared().scopes.synced().await;
    }

    /// The informer's status. With several namespaces, it is the worst of theirs.
    pub fn status(&self) -> Status {
        self.shared().scopes.status()
    }

    /// The status of one namespace, or `None` if it is not watched.
    pub fn status_in(&self, namespace: &str) -> Option<Status> {
        self.shared().scopes.of(Some(namespace)).map(|scope| scope.status())
    }

    /// Yields the status now, and again whenever any namespace's status changes. A slow reader gets only the latest.
    pub fn statuses(&self) -> impl Stream<Item = Status> + Send + use<K> {
        let mut changes = self.shared().scopes.changes.status.subscribe();
        changes.mark_changed();
        stream::unfold((self.clone(), changes), |(informer, mut changes)| async move {
            changes.changed().await.ok()?;
            Some((informer.status(), (informer, changes)))
        })
    }

    /// Lists again now, even during a backoff. This detects withdrawn RBAC rights, which do not end an open watch.
    pub fn relist(&self) {
        self.shared().scopes.all().iter().for_each(|scope| scope.relist.notify_one());
    }

    /// As [`relist`](Self::relist), for the watch that covers one namespace.
    pub fn relist_in(&self, namespace: &str) {
        self.shared().scopes.of(Some(namespace)).inspect(|scope| scope.relist.notify_one());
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
        Self { running: self.running.clone(), objects: PhantomData }
    }
}

impl<K> fmt::Debug for Informer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.running.shared.scopes.status();
        f.debug_struct("Informer").field("kind", &self.running).field("status", &status).finish()
    }
}

/// An informer over a set of namespaces that can change, with one watch for each.
///
/// It dereferences to the [`Informer`] that shows them all as one cache.
pub struct NamespacedInformer<K>(pub(super) Informer<K>);

impl<K: Object> NamespacedInformer<K> {
    /// Watches exactly these namespaces from now on. Objects in any other leave the cache, with tombstone events.
    pub fn set_namespaces(&self, namespaces: impl IntoIterator<Item = impl Into<String>>) {
        self.0.running.set_scopes(namespaces.into_iter().map(|name| Some(name.into())).collect());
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
