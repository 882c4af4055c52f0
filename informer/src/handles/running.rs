//! A running informer: its parts, and the reflectors that it starts and stops.

use std::{
    any::TypeId,
    collections::BTreeSet,
    fmt,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::{runtime::Handle, task::yield_now};
use watchkeep_client::{Kind, Query};

use super::{declared, sink::ScopeSink};
use crate::{
    diagnostics::{Counters, Report, Reporting, Scopes},
    listing::Gaps,
    reflector::{Reflector, Target},
    store::{Cache, Codec, Decoder, IndexId, Storage, Store},
    subscribe::{BATCH, Dispatcher, Handler},
};

const UNREADABLE_SHOWN: usize = 100;

/// A number that is higher than all that this process has had from here before.
pub(super) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// What an informer watches and how it stores it. Requests with equal specs can share one informer.
#[derive(Clone, PartialEq)]
pub(super) struct Spec {
    pub kind: Kind,
    pub rust_type: TypeId,
    pub query: Query,
    pub storage: Storage,
    pub triggers_only: bool,
}

/// The parts that the handles share with background tasks. Holding it does not keep the informer running.
pub(super) struct Shared {
    pub storage: Storage,
    pub store: Store,
    pub dispatcher: Dispatcher,
    pub scopes: Scopes,
    pub counters: Arc<Counters>,
}

/// What every handle holds. Dropping it stops the reflectors.
pub(super) struct Running {
    pub id: u64,
    pub spec: Spec,
    pub shared: Arc<Shared>,
    pub runtime: Handle,
    /// Made by the first call of `Informer::owned_by`.
    pub by_owner: OnceLock<IndexId>,
    pub target: Target,
}

impl Running {
    pub fn new(spec: Spec, target: Target, counters: Counters, decoder: Decoder) -> Self {
        let (kind, storage, panics) = (&spec.kind, spec.storage, &counters.panics);
        let codec = Arc::new(Codec::new(kind.clone(), storage, decoder, panics.clone()));
        let shared = Arc::new(Shared {
            storage,
            store: Store { codec, cache: Default::default() },
            dispatcher: Dispatcher::new(kind.clone(), panics.clone()),
            scopes: Scopes::new(spec.triggers_only),
            counters: Arc::new(counters),
        });
        let (id, runtime, by_owner) = (next_id(), Handle::current(), OnceLock::new());
        Self { id, spec, shared, runtime, by_owner, target }
    }

    /// Starts and stops reflectors so that each of these namespaces has one. `None` is the whole cluster.
    pub fn set_scopes(&self, wanted: BTreeSet<Option<String>>) {
        let Shared { store, dispatcher, scopes, counters, .. } = &*self.shared;
        // Skip the dispatcher's lock, so that getting a shared informer again never waits for its handlers.
        if scopes.are(&wanted) {
            return;
        }
        dispatcher.broadcast(|notifications| {
            let mut cache = store.cache.write();
            let added = Vec::from_iter(
                wanted.iter().filter_map(|n| scopes.add(&self.spec.kind, n.clone())),
            );
            for namespace in scopes.retain(&wanted) {
                cache.retain(namespace.as_deref(), [], notifications);
            }
            for scope in added {
                let query = scope.namespace.iter().fold(self.spec.query.clone(), Query::namespace);
                let target = Target { query, ..self.target.clone() };
                let sink = ScopeSink { shared: self.shared.clone(), scope: scope.clone() };
                self.runtime.spawn(Reflector::new(target, sink, scope, counters.clone()).run());
            }
        });
        scopes.changes.status.send_replace(());
        scopes.changes.resource_version.send_replace(());
        scopes.changes.freshness.send_replace(());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.scopes.stop.cancel();
    }
}

impl Reporting for Running {
    fn kind(&self) -> &Kind {
        &self.spec.kind
    }

    fn scopes(&self) -> &Scopes {
        &self.shared.scopes
    }

    fn report(&self) -> Report {
        let Shared { store, dispatcher, scopes, .. } = &*self.shared;
        let backlogs = Vec::from_iter(dispatcher.backlogs.lock().iter().filter_map(Weak::upgrade));
        let backlog = backlogs.iter().map(|backlog| backlog.lock().len()).sum();
        let (subscribers, scopes, cache) = (dispatcher.len(), scopes.reports(), store.cache.read());
        let unreadable = cache.all_unreadable();
        Report {
            cluster: self.target.cluster.clone(),
            resource: self.spec.kind.to_string(),
            selector: self.spec.query.to_string(),
            objects: cache.len(),
            unreadable: unreadable.len(),
            first_unreadable: unreadable.values().take(UNREADABLE_SHOWN).cloned().collect(),
            subscribers,
            backlog,
            scopes,
        }
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.kind.to_string().fmt(f)
    }
}

impl Shared {
    /// What a listing of one namespace, or of all, may be missing.
    pub fn gaps(&self, cache: &Cache, namespace: Option<&str>) -> Gaps {
        if namespace.is_some() {
            let unlisted = self.scopes.of(namespace).and_then(|scope| declared::gap(&scope));
            let unreadable = cache.unreadable(namespace).map(|(_, error)| error.clone().into());
            return unlisted.into_iter().chain(unreadable).collect();
        }
        let mut gaps = Gaps::from_iter(self.scopes.all().iter().filter_map(declared::gap));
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
