//! What an informer's reflectors, handles and subscribers share.

use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet},
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, ReentrantMutex, RwLock};
use tokio::{runtime::Handle, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{
    CacheError, Event, Key, Query, Status,
    cache::{AnyObject, Cache, Events, Stamp, Version},
    decode::Raw,
    kind::Kind,
    metrics::Counters,
    reflector::Reflector,
    scope::Scope,
    subscription::Backlog,
    wire::Wire,
};

pub(crate) type Decoder = Box<dyn Fn(&[u8]) -> Result<Arc<AnyObject>, String> + Send + Sync>;
pub(crate) type Handler = Arc<dyn Fn(&Key, &Event<AnyObject>) + Send + Sync>;

/// What is watched. Informers with equal ones can be the same informer.
#[derive(Clone, PartialEq)]
pub(crate) struct Subject {
    pub kind: Kind,
    pub rust_type: TypeId,
    pub query: Query,
    pub managed_fields: bool,
    pub transform: Option<TypeId>,
}

pub(crate) struct Hub {
    pub subject: Subject,
    pub wire: Wire,
    pub counters: Counters,
    pub runtime: Handle,
    pub stop: CancellationToken,
    decoder: Decoder,
    /// Held from a change to the cache until all handlers have seen it, which orders events. The cache's
    /// own lock is free by then, so handlers can read.
    order: ReentrantMutex<()>,
    pub cache: RwLock<Cache>,
    /// Locked after `cache`, where both are.
    scopes: RwLock<BTreeMap<Option<String>, Arc<Scope>>>,
    handlers: Mutex<Arc<Vec<Handler>>>,
    pub backlogs: Mutex<Vec<Weak<Mutex<Backlog>>>>,
    pub status_changed: watch::Sender<()>,
    pub advanced: watch::Sender<()>,
}

impl Hub {
    pub fn new(subject: Subject, wire: Wire, counters: Counters, decoder: Decoder) -> Self {
        Self {
            subject,
            wire,
            counters,
            decoder,
            runtime: Handle::current(),
            stop: CancellationToken::new(),
            order: ReentrantMutex::new(()),
            cache: RwLock::default(),
            scopes: RwLock::default(),
            handlers: Mutex::default(),
            backlogs: Mutex::default(),
            status_changed: watch::Sender::new(()),
            advanced: watch::Sender::new(()),
        }
    }

    pub fn decode(&self, raw: &Raw) -> Version {
        let json = raw.json(self.subject.managed_fields);
        let object = catch_unwind(AssertUnwindSafe(|| (self.decoder)(&json)))
            .unwrap_or_else(|_| Err("its decoder or transform panicked".into()))
            .map_err(|problem| raw.unreadable(&self.subject.kind, problem))
            .inspect_err(|error| {
                tracing::warn!(error = error.to_string(), "an object is unreadable")
            });
        let stamp = Stamp {
            uid: raw.meta.uid.as_ref().into(),
            resource_version: raw.meta.resource_version.as_ref().into(),
            terminating: raw.meta.deletion_timestamp.is_some(),
        };
        Version { stamp, object }
    }

    /// Changes the cache on behalf of a reflector, unless its namespace was dropped meanwhile.
    pub fn change(&self, scope: &Scope, edit: impl FnOnce(&mut Cache, &mut Events)) {
        let _order = self.order.lock();
        if !scope.stop.is_cancelled() {
            let mut events = Events::new();
            edit(&mut self.cache.write(), &mut events);
            self.broadcast(events);
        }
    }

    fn broadcast(&self, events: Events) {
        let handlers = self.handlers.lock().clone();
        self.deliver(&handlers, events);
    }

    fn deliver(&self, handlers: &[Handler], events: Events) {
        for (key, event) in events {
            for handler in handlers {
                if catch_unwind(AssertUnwindSafe(|| handler(&key, &event))).is_err() {
                    self.counters.panics.inc();
                    tracing::error!(kind = %self.subject.kind, ?key, "an event handler panicked");
                }
            }
        }
    }

    pub fn add_handler(&self, handler: Handler) {
        let _order = self.order.lock();
        let events = self.cache.read().replay();
        self.deliver(std::slice::from_ref(&handler), events);
        Arc::make_mut(&mut self.handlers.lock()).push(handler);
    }

    pub fn remove_handler(&self, handler: &Handler) {
        Arc::make_mut(&mut self.handlers.lock()).retain(|other| !Arc::ptr_eq(other, handler));
    }

    /// Shows `handler` every object again, apart from those that are not being kept current.
    pub fn resync(&self, handler: &Handler) {
        let _order = self.order.lock();
        for scope in self.scopes().iter().filter(|scope| scope.status().is_synced()) {
            let events = Vec::from_iter(
                (self.cache.read().readable(scope.namespace.as_deref()))
                    .map(|(key, object)| (key.clone(), Event::Resynced { object: object.clone() })),
            );
            self.deliver(std::slice::from_ref(handler), events);
        }
    }

    pub fn set_scopes(self: &Arc<Self>, wanted: BTreeSet<Option<String>>) {
        let _order = self.order.lock();
        let mut events = Events::new();
        {
            let (mut cache, mut scopes) = (self.cache.write(), self.scopes.write());
            if scopes.keys().eq(&wanted) {
                return;
            }
            for (namespace, scope) in scopes.extract_if(.., |name, _| !wanted.contains(name)) {
                scope.stop.cancel();
                cache.replace(namespace.as_deref(), Vec::new(), false, &mut events);
            }
            for namespace in wanted {
                scopes.entry(namespace.clone()).or_insert_with(|| {
                    let scope = Arc::new(Scope::new(namespace, self.stop.child_token()));
                    self.runtime.spawn(Reflector::new(self.clone(), scope.clone()).run());
                    scope
                });
            }
        }
        self.broadcast(events);
        self.status_changed.send_replace(());
    }

    pub fn scopes(&self) -> Vec<Arc<Scope>> {
        self.scopes.read().values().cloned().collect()
    }

    /// The scope that objects of this namespace belong to.
    pub fn scope_of(&self, namespace: Option<&str>) -> Option<Arc<Scope>> {
        let scopes = self.scopes.read();
        scopes.get(&None).or_else(|| scopes.get(&namespace.map(Into::into))).cloned()
    }

    pub fn set_status(&self, scope: &Scope, status: Status) {
        let mut progress = scope.progress.lock();
        let changed = progress.status.differs_from(&status);
        progress.ever_synced |= status.is_synced();
        progress.status = status;
        drop(progress);
        if changed {
            self.status_changed.send_replace(());
        }
    }

    /// The worst status of any scope.
    pub fn status(&self) -> Status {
        let statuses = self.scopes().into_iter().map(|scope| scope.status());
        let worst = statuses.max_by_key(|status| (status.error().is_some(), !status.is_synced()));
        worst.unwrap_or(Status::Synced)
    }

    pub fn has_synced(&self) -> bool {
        let all = Vec::from_iter(self.scopes().iter().map(|scope| scope.progress.lock().clone()));
        all.iter().all(|scope| scope.ever_synced || scope.status.error().is_some())
            && (all.is_empty() || all.iter().any(|scope| scope.ever_synced))
    }

    pub async fn synced(&self) {
        let mut changes = self.status_changed.subscribe();
        while !self.has_synced() && changes.changed().await.is_ok() {}
    }

    /// The kind and namespace, for messages.
    pub fn describe(&self, scope: &Scope) -> String {
        match &scope.namespace {
            Some(namespace) => format!("{} in {namespace:?}", self.subject.kind),
            None => self.subject.kind.to_string(),
        }
    }

    pub fn unlisted(&self, scope: &Scope) -> Option<CacheError> {
        (!scope.is_listed()).then(|| CacheError::NotListed {
            what: self.describe(scope),
            cause: scope.status().error().cloned(),
        })
    }

    /// What a listing of one namespace, or of all, may be missing.
    pub fn gaps(&self, cache: &Cache, namespace: Option<&str>) -> Vec<CacheError> {
        let scopes = match namespace {
            Some(_) => Vec::from_iter(self.scope_of(namespace)),
            None => self.scopes(),
        };
        let unreadable = cache.unreadable(namespace).map(|(_, error)| error.clone().into());
        scopes.iter().filter_map(|scope| self.unlisted(scope)).chain(unreadable).collect()
    }

    pub fn report(&self) -> Report {
        let backlogs = Vec::from_iter(self.backlogs.lock().iter().filter_map(Weak::upgrade));
        let backlog = backlogs.iter().map(|backlog| backlog.lock().len()).sum();
        let subscribers = self.handlers.lock().len();
        let cache = self.cache.read();
        let scopes = self.scopes().into_iter().map(|scope| {
            let progress = scope.progress.lock();
            ScopeReport {
                what: self.describe(&scope),
                namespace: scope.namespace.clone(),
                status: progress.status.clone(),
                resource_version: progress.resource_version.clone(),
                since_contact: progress.last_contact.elapsed(),
            }
        });
        Report {
            resource: self.subject.kind.to_string(),
            selector: self.subject.query.to_string(),
            objects: cache.len(),
            unreadable: cache.unreadable(None).map(|(_, error)| error.to_string()).collect(),
            subscribers,
            backlog,
            scopes: scopes.collect(),
        }
    }
}

/// An informer's state at one moment.
#[derive(Debug)]
pub struct Report {
    /// As `plural.group`.
    pub resource: String,
    /// Its label and field selectors.
    pub selector: String,
    /// Objects cached, readable or not.
    pub objects: usize,
    /// A line for each unreadable object.
    pub unreadable: Vec<String>,
    /// Handlers and streams.
    pub subscribers: usize,
    /// Keys with changes that streams have not taken yet.
    pub backlog: usize,
    /// One for each watch.
    pub scopes: Vec<ScopeReport>,
}

#[derive(Debug)]
pub struct ScopeReport {
    pub what: String,
    pub namespace: Option<String>,
    pub status: Status,
    pub resource_version: String,
    pub since_contact: Duration,
}

/// Keeps an informer running. The reflectors hold the `Hub`, so it cannot be what stops them.
pub(crate) struct Owner(pub Arc<Hub>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

/// An owner of an informer that knows its state but not its type.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Owner>);

impl Monitor {
    /// As [`Informer::synced`](crate::Informer::synced).
    pub async fn synced(&self) {
        self.0.0.synced().await;
    }

    /// Its state now.
    pub fn report(&self) -> Report {
        self.0.0.report()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.0.0.subject.kind.to_string()).finish()
    }
}
