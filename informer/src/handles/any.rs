//! What can be done with an informer without knowing the type of its objects.

use std::{any::TypeId, sync::Arc};

use watchkeep_client::{Collection, Item, Kind};

use super::running::Running;
use crate::{ApiError, EventType, Key, Object, Query, Registration, subscribe::Handler};

/// An [`Informer`](crate::Informer) of any type. It keeps the informer running.
#[derive(Clone, Debug)]
pub struct AnyInformer(pub(super) Arc<Running>);

impl AnyInformer {
    /// A number that no other informer of this process has.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The kind of its objects.
    pub fn kind(&self) -> &Kind {
        &self.0.spec.kind
    }

    /// The cached object, if this is an informer of `K` and can decode it. The cache need not be current.
    pub fn get<K: Object>(&self, key: &Key) -> Option<Arc<K>> {
        let store =
            Some(&self.0.shared.store).filter(|_| self.0.spec.rust_type == TypeId::of::<K>())?;
        let kept = store.cache.read().get(key).ok()??.clone();
        store.codec.open(&kept).ok()
    }

    /// Whether the cache has an object with this key and UID. It need not be current.
    pub fn holds(&self, key: &Key, uid: &str) -> bool {
        self.0.shared.store.cache.read().version_id(key).is_some_and(|(_, id)| id.uid() == uid)
    }

    /// What each of its watches asks for.
    pub fn queries(&self) -> Vec<Query> {
        let query = |namespace: &Option<String>| {
            namespace.iter().fold(self.0.spec.query.clone(), Query::namespace)
        };
        self.0.shared.scopes.all().iter().map(|scope| query(&scope.namespace)).collect()
    }

    /// Calls `handler` with the key and type of each later event, and the resource version now in the cache.
    ///
    /// No object is decoded for it. It runs as those of [`Source::on_event`](crate::Source::on_event) do.
    pub fn on_event(
        &self,
        handler: impl Fn(&Key, EventType, Option<&str>) + Send + Sync + 'static,
    ) -> Registration {
        let shared = self.0.shared.clone();
        let handler = Handler::new(move |notification| {
            let key = &notification.key;
            let cache = shared.store.cache.read();
            let version = cache.version_id(key).map(|(_, id)| id.resource_version().to_owned());
            drop(cache);
            handler(key, notification.event.type_(), version.as_deref());
        });
        Registration::without_replay(self.0.clone(), handler)
    }

    /// Lists its objects, and tells whether the cache and the handlers have seen just those versions. It is for tests.
    ///
    /// A watch that is failing is left out.
    pub async fn is_current(&self) -> Result<bool, ApiError> {
        let Running { spec, shared, target, .. } = &*self.0;
        for scope in shared.scopes.all().iter().filter(|scope| scope.status().error().is_none()) {
            let query = scope.namespace.iter().fold(spec.query.clone(), Query::namespace);
            let objects = Collection { kind: &spec.kind, query: &query, encoding: target.encoding };
            let mut version = |item: &Item| Ok((item.key(), item.resource_version().to_owned()));
            let stored = target.client.list(objects, Default::default(), &mut version).await?.items;
            let cache = shared.store.cache.read();
            let is_cached = |(key, version): &(Key, String)| {
                cache.version_id(key).is_some_and(|(_, id)| id.resource_version() == version)
            };
            let count = cache.keys(scope.namespace.as_deref()).count();
            if !(scope.status().is_synced()
                && count == stored.len()
                && stored.iter().all(is_cached))
            {
                return Ok(false);
            }
        }
        // This delivers the events that are still waiting.
        shared.dispatcher.broadcast(|_| {});
        Ok(true)
    }
}
