//! Writes one reflector's changes to the store, and passes the resulting events to the subscribers.

use std::sync::Arc;

use tokio::task::consume_budget;
use watchkeep_client::{Item, Key};

use super::shared::Shared;
use crate::{
    diagnostics::Scope,
    reflector::Sink,
    store::{Cache, Notifications, Staged},
};

pub(super) struct ScopeSink {
    pub shared: Arc<Shared>,
    pub scope: Arc<Scope>,
}

impl ScopeSink {
    /// Changes the cache, unless the informer has stopped watching this namespace.
    fn change(&self, edit: impl FnOnce(&mut Cache)) {
        let mut cache = self.shared.store.cache.write();
        if !self.scope.stop.is_cancelled() {
            edit(&mut cache);
        }
    }
}

impl Sink for ScopeSink {
    type Staged = Staged;

    fn stage(&self, item: &Item, reuse: bool) -> (Key, Staged) {
        self.shared.store.stage(item, reuse, self.shared.dispatcher.len() > 0)
    }

    /// Applies a list in one step. A compact cache takes one object at a time, so that only one is held decoded.
    async fn replace(&self, listed: Vec<(Key, Staged)>) {
        let (Shared { store, dispatcher, storage, .. }, scope) = (&*self.shared, &self.scope);
        let mut present = Some(Vec::from_iter(listed.iter().map(|(key, _)| key.clone())));
        let step = if storage.compact { 1 } else { usize::MAX };
        let (initial, mut listed) = (!scope.progress.lock().is_listed, listed.into_iter());
        while present.is_some() || listed.len() > 0 {
            let batch = listed.by_ref().take(step);
            let mut batch =
                Vec::from_iter(batch.map(|(key, item)| (key, store.codec.unstage(item))));
            let present = present.take();
            let change = |notifications: &mut Notifications| {
                store.index(batch.iter_mut().filter_map(|(key, new)| Some((&*key, new.as_mut()?))));
                self.change(|cache| {
                    if let Some(present) = present {
                        cache.retain(scope.namespace.as_deref(), &present, notifications);
                    }
                    notifications.reserve(batch.len());
                    for (key, version) in batch {
                        match version {
                            Some(version) => cache.put(key, version, initial, notifications),
                            None => notifications.extend(cache.resync(key)),
                        }
                    }
                    scope.progress.lock().is_listed |= listed.len() == 0;
                });
            };
            dispatcher.broadcast_in_batches(change).await;
            consume_budget().await;
        }
    }

    fn put(&self, item: &Item) {
        let (key, mut version) = (item.key(), self.shared.store.codec.version(item));
        self.shared.dispatcher.broadcast(|notifications| {
            self.shared.store.index([(&key, &mut version)]);
            self.change(|cache| cache.put(key, version, false, notifications));
        });
    }

    fn remove(&self, item: &Item) {
        let version = self.shared.store.codec.version(item);
        self.shared.dispatcher.broadcast(|notifications| {
            self.change(|cache| cache.remove(&item.key(), Some(version), notifications));
        });
    }

    fn is_empty(&self) -> bool {
        self.shared.store.cache.read().keys(self.scope.namespace.as_deref()).next().is_none()
    }
}
