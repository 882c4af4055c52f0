//! A running informer: its parts, and the reflectors that it starts and stops.

use std::{
    any::TypeId,
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use watchkeep_client::{Kind, Query};

use super::{shared::Shared, sink::ScopeSink};
use crate::{
    diagnostics::{Counters, Report, Reporting, Scope, Scopes},
    reflector::{Reflector, Target},
    store::{Attach, Codec, Decoder, IndexId, Storage, Store},
    subscribe::{Dispatcher, Handler},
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

/// What every handle holds. Dropping it stops the reflectors.
#[derive(derive_more::Debug)]
#[debug("{}", spec.kind)]
pub(super) struct Running {
    pub id: u64,
    pub spec: Spec,
    pub shared: Arc<Shared>,
    pub runtime: Handle,
    /// The indexes of `by_metadata`, which stay as long as the informer.
    pub named_indexes: Mutex<HashMap<&'static str, IndexId>>,
    pub on_read: OnceLock<OnRead>,
    pub target: Target,
    /// Whether its watches, and then its lists, give what a GET gives. An aggregated API may abridge objects there.
    pub is_whole: [Mutex<Option<bool>>; 2],
    _sweeper: AbortOnDropHandle<()>,
}

impl Running {
    pub fn new(
        spec: Spec,
        target: Target,
        counters: Counters,
        decoder: Decoder,
        attach: Option<Attach>,
    ) -> Self {
        let (kind, storage, panics) = (&spec.kind, spec.storage, &counters.panics);
        let codec = Codec::new(
            (target.cluster.clone(), kind.clone()),
            storage,
            decoder,
            attach,
            panics.clone(),
        );
        let shared = Arc::new(Shared {
            store: Arc::new(Store { codec, cache: Default::default() }),
            dispatcher: Dispatcher::new(kind.clone(), panics.clone()),
            scopes: Scopes::new(spec.triggers_only),
            counters: Arc::new(counters),
        });
        let (named_indexes, on_read, is_whole) = Default::default();
        let (id, runtime) = (next_id(), Handle::current());
        let store = shared.store.clone();
        let sweeper = runtime.spawn(async move { store.codec.retention.sweep().await });
        let _sweeper = AbortOnDropHandle::new(sweeper);
        Self { id, spec, shared, runtime, named_indexes, on_read, target, is_whole, _sweeper }
    }

    /// Shows a read to the hook, and returns whether it must fail where a watch is failing.
    pub fn read(&self, reports_gaps: bool) -> bool {
        self.on_read.get().is_some_and(|hook| hook(Read { informer: self, reports_gaps }))
    }

    pub fn query_of(&self, scope: &Scope) -> Query {
        scope.namespace.iter().fold(self.spec.query.clone(), Query::namespace)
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
                let target = Target { query: self.query_of(&scope), ..self.target.clone() };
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

/// Runs before each read of a cache. If it returns true, the read fails where a watch is failing.
pub type OnRead = fn(Read) -> bool;

/// A read that is about to be made.
#[derive(Debug)]
pub struct Read<'a> {
    informer: &'a Running,
    reports_gaps: bool,
}

impl Read<'_> {
    /// The informer's [id](super::AnyInformer::id).
    pub fn id(&self) -> u64 {
        self.informer.id
    }

    /// The kind of its objects.
    pub fn kind(&self) -> &Kind {
        &self.informer.spec.kind
    }

    /// Whether the cache has not been filled, and the read's result has no way to say so.
    pub fn may_mislead(&self) -> bool {
        !self.reports_gaps && !self.informer.shared.scopes.has_synced()
    }
}

/// Keeps a handler subscribed and its informer running. Dropping it does not wait for a running call to end.
#[derive(derive_more::Debug)]
#[debug("Registration({running:?})")]
#[must_use = "the handler is removed when this is dropped"]
pub struct Registration {
    pub(super) running: Arc<Running>,
    pub(super) handler: Arc<Handler>,
    pub(super) _timer: Option<AbortOnDropHandle<()>>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.running.shared.dispatcher.remove(&self.handler);
    }
}
