use std::{marker::PhantomData, pin::pin, sync::Arc};

use futures::{Stream, StreamExt, stream};
use kube::core::ApiResource;

use super::{running::Running, shared::Shared};
use crate::{CacheError, Key, Listing, Object, Status, store::Found};

/// A cache of one kind of object, kept current in the background. Reads never wait for the network. Clones share the
/// cache. The informer stops when its last clone, index, registration and subscription are dropped.
#[derive(derive_more::Debug)]
#[debug("Informer({running:?}, {:?})", running.shared.scopes.status())]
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

    /// The object, or `None` if it does not exist or lies outside the informer's query and namespaces.
    ///
    /// Fails if the object cannot be decoded, or its namespace has not been listed yet. In a sync it also fails
    /// while that namespace's watch is failing. A cluster-scoped kind ignores a namespace in the key.
    pub fn get(&self, key: &Key) -> Result<Option<Arc<K>>, CacheError> {
        let shared = self.shared();
        if self.running.read(true) {
            shared.scopes.of(key.namespace()).and_then(|s| s.outdated()).map_or(Ok(()), Err)?;
        }
        let cache = shared.store.cache.read();
        match cache.get(&cache.resolve(key))?.map(Found::of) {
            Some(found) => {
                drop(cache);
                Ok(Some(shared.store.read(found)?))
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
        let is_strict = self.running.read(true);
        let cache = self.shared().store.cache.read();
        let found = cache.readable(namespace).map(|(_, version)| Found::of(version)).collect();
        let gaps = self.shared().gaps(&cache, namespace, is_strict);
        drop(cache);
        self.shared().store.listing(found, gaps)
    }

    /// Whether the cache has been filled. To learn whether it is still current, use [`status`](Self::status).
    ///
    /// With several namespaces, it is true once one has synced and each of the others has synced or is failing. It
    /// becomes false again only when the set of namespaces changes.
    pub fn has_synced(&self) -> bool {
        self.shared().scopes.has_synced()
    }

    /// Waits for [`has_synced`](Self::has_synced), however long that takes. Cancelling changes nothing.
    ///
    /// Each new cause of failure is logged in the caller's span. In a sync, prefer [`is_served`](Self::is_served), which fails instead.
    pub async fn synced(&self) {
        let mut statuses = pin!(self.statuses());
        while let Some(status) = statuses.next().await.filter(|_| !self.has_synced()) {
            if let Some(error) = status.error() {
                let (informer, error) = (self.running.spec.kind.to_string(), error.to_string());
                tracing::warn!(informer, error, "waiting for a cache that cannot be filled");
            }
        }
    }

    /// Whether the server has this kind, as for an [optional](Self::optional) CRD. It sends no request of its own.
    ///
    /// It waits for the outcome of the first list. If that is any other failure, such as a missing right, so is the answer.
    pub async fn is_served(&self) -> Result<bool, CacheError> {
        let mut statuses = pin!(self.statuses());
        while let Some(status) = statuses.next().await {
            if status.is_kind_missing() || self.has_synced() {
                return Ok(!status.is_kind_missing());
            }
            // The server asks for patience while it fills its own cache of a new CRD.
            if let Some(cause) = status.error().filter(|error| error.code() != Some(429)) {
                let what = self.running.spec.kind.to_string();
                return Err(CacheError::NotListed { what, cause: Some(cause.clone()) });
            }
        }
        Ok(false)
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
}

impl<K> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self { running: self.running.clone(), objects: PhantomData }
    }
}

/// An informer over a set of namespaces that can change, with one watch for each.
///
/// It dereferences to the [`Informer`] that shows them all as one cache.
#[derive(derive_more::Debug)]
#[debug("{:?}", self.0)]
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
