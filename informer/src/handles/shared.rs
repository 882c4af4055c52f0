//! The parts of an informer that its background tasks use.

use std::sync::Arc;

use tokio::task::yield_now;

use crate::{
    diagnostics::{Counters, Scope, Scopes},
    listing::Gaps,
    store::{Cache, Store},
    subscribe::{BATCH, Dispatcher, Handler},
};

/// The parts that the handles share with background tasks. Holding it does not keep the informer running.
pub(super) struct Shared {
    pub store: Arc<Store>,
    pub dispatcher: Dispatcher,
    pub scopes: Scopes,
    pub counters: Arc<Counters>,
}

impl Shared {
    /// What a listing of one namespace, or of all, may be missing. With `is_strict`, a failing watch is a gap too.
    pub fn gaps(&self, cache: &Cache, namespace: Option<&str>, is_strict: bool) -> Gaps {
        let gap = |scope: &Arc<Scope>| {
            scope.unlisted().or_else(|| is_strict.then(|| scope.outdated())?)
        };
        if namespace.is_some() {
            let unlisted = self.scopes.of(namespace).and_then(|scope| gap(&scope));
            let unreadable = cache.unreadable(namespace).map(|(_, error)| error.clone().into());
            return unlisted.into_iter().chain(unreadable).collect();
        }
        let mut gaps = Gaps::from_iter(self.scopes.all().iter().filter_map(gap));
        gaps.unreadable = Some(cache.all_unreadable()).filter(|all| !all.is_empty());
        gaps
    }

    /// Sends `handler` a resync event for every object, except in namespaces whose watch is not synced.
    pub async fn resync(&self, handler: &Arc<Handler>) {
        let cache = &self.store.cache;
        for scope in self.scopes.all().iter().filter(|scope| scope.status().is_synced()) {
            let keys = Vec::from_iter(cache.read().keys(scope.namespace.as_deref()).cloned());
            for keys in keys.chunks(BATCH) {
                self.dispatcher.send_to(handler, || {
                    let cache = cache.read();
                    keys.iter().filter_map(|key| cache.resync(key.clone())).collect()
                });
                yield_now().await;
            }
        }
    }

    /// Sends `handler` an add for every object, and lets other tasks run between batches.
    pub async fn replay(&self, handler: &Arc<Handler>) {
        let mut last = None;
        loop {
            self.dispatcher.send_to(handler, || {
                let notifications = self.store.cache.read().replay(last.as_ref(), BATCH);
                last = notifications.last().map(|notification| notification.key.clone());
                notifications
            });
            if last.is_none() {
                return;
            }
            yield_now().await;
        }
    }
}
