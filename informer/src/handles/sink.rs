//! Writes one reflector's changes to the store, and passes the resulting events to the subscribers.

use std::sync::Arc;

use watchkeep_client::{Item, Key};

use super::shared::Shared;
use crate::{
    diagnostics::Scope,
    reflector::Sink,
    store::{Arrival, Cache, Notifications, Staged},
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
    /// `None` if the cache has this version already.
    type Staged = Option<Staged>;

    fn stage(&self, item: &Item, reuse: bool) -> (Key, Option<Staged>) {
        let is_relist = self.scope.progress.lock().is_listed;
        let arrival = if is_relist { Arrival::Listed } else { Arrival::Unread };
        self.shared.store.stage(item, arrival, reuse)
    }

    /// Applies a list in one step.
    async fn replace(&self, mut listed: Vec<(Key, Option<Staged>)>) {
        let (Shared { store, dispatcher, .. }, scope) = (&*self.shared, &self.scope);
        let change = |notifications: &mut Notifications| {
            // An index may have been added since the objects were staged.
            store.index(listed.iter_mut().filter_map(|(key, new)| Some((&*key, new.as_mut()?))));
            self.change(|cache| {
                let present = listed.iter().map(|(key, _)| key);
                cache.retain(scope.namespace.as_deref(), present, notifications);
                notifications.reserve(listed.len());
                let initial = !scope.progress.lock().is_listed;
                for (key, staged) in listed {
                    match staged {
                        Some(staged) => cache.put(key, staged, initial, notifications),
                        None => notifications.extend(cache.resync(key)),
                    }
                }
                scope.progress.lock().is_listed = true;
            });
        };
        dispatcher.broadcast_in_batches(change).await;
    }

    fn put(&self, item: &Item) {
        let Shared { store, dispatcher, .. } = &*self.shared;
        let (key, Some(mut staged)) = store.stage(item, Arrival::Watched, false) else { return };
        dispatcher.broadcast(|notifications| {
            store.index([(&key, &mut staged)]);
            self.change(|cache| cache.put(key, staged, false, notifications));
        });
    }

    fn remove(&self, item: &Item) {
        let version = self.shared.store.codec.version(item, Arrival::Watched, false);
        self.shared.dispatcher.broadcast(|notifications| {
            self.change(|cache| cache.remove(&item.key(), Some(version), notifications));
        });
    }

    fn is_empty(&self) -> bool {
        self.shared.store.cache.read().keys(self.scope.namespace.as_deref()).next().is_none()
    }
}
