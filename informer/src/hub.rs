//! What an informer's reflectors, handles and subscribers share.

use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tokio::{
    runtime::Handle,
    sync::watch,
    task::{consume_budget, yield_now},
};
use tokio_util::sync::CancellationToken;

use crate::{
    CacheError, Key, Listing, Object, Query, Status,
    cache::{AnyObject, Cache, Notices},
    codec::{Codec, Decoder, Staged},
    decode::Raw,
    dispatch::{Dispatcher, Handler},
    kind::Kind,
    metrics::Counters,
    reflector::Reflector,
    scope::Scope,
    subscription::Backlog,
    wire::Wire,
};

/// How many objects a resync shows before it lets other tasks run.
const RESYNC_BATCH: usize = 128;

/// What is watched. Informers with equal ones can be the same informer.
#[derive(Clone, PartialEq)]
pub(crate) struct Subject {
    pub kind: Kind,
    pub rust_type: TypeId,
    pub query: Query,
    pub managed_fields: bool,
    pub compact: bool,
    pub transform: Option<TypeId>,
}

pub(crate) struct Hub {
    pub subject: Subject,
    pub wire: Wire,
    pub counters: Counters,
    pub runtime: Handle,
    pub stop: CancellationToken,
    pub codec: Arc<Codec>,
    pub dispatcher: Dispatcher,
    pub cache: RwLock<Cache>,
    /// Locked after `cache`, where both are.
    scopes: RwLock<BTreeMap<Option<String>, Arc<Scope>>>,
    pub backlogs: Mutex<Vec<Weak<Mutex<Backlog>>>>,
    pub status_changed: watch::Sender<()>,
    pub advanced: watch::Sender<()>,
}

impl Hub {
    pub fn new(subject: Subject, wire: Wire, counters: Counters, decoder: Decoder) -> Self {
        Self {
            codec: Arc::new(Codec::new(&subject, decoder, counters.panics.clone())),
            dispatcher: Dispatcher::new(subject.kind.clone(), counters.panics.clone()),
            subject,
            wire,
            counters,
            runtime: Handle::current(),
            stop: CancellationToken::new(),
            cache: RwLock::default(),
            scopes: RwLock::default(),
            backlogs: Mutex::default(),
            status_changed: watch::Sender::new(()),
            advanced: watch::Sender::new(()),
        }
    }

    /// Changes the cache on behalf of a reflector, unless its namespace was dropped meanwhile.
    fn change(&self, scope: &Scope, edit: impl FnOnce(&mut Cache, &mut Notices)) {
        self.dispatcher.broadcast(|notices| {
            if !scope.stop.is_cancelled() {
                edit(&mut self.cache.write(), notices);
            }
        });
    }

    pub fn put(&self, scope: &Scope, raw: &Raw) {
        let version = self.codec.version(raw);
        self.change(scope, |cache, notices| cache.put(raw.key(), version, false, notices));
    }

    pub fn remove(&self, scope: &Scope, raw: &Raw) {
        let version = self.codec.version(raw);
        self.change(scope, |cache, notices| cache.remove(&raw.key(), Some(version), notices));
    }

    /// Prepares a listed object for [`replace`](Self::replace). An unchanged one is not decoded.
    pub fn stage(&self, raw: &Raw) -> (Key, Staged) {
        let key = raw.key();
        if let Some((key, stamp)) = self.cache.read().stamp(&key)
            && stamp.is_of(raw)
        {
            return (key.clone(), Staged::Unchanged);
        }
        (key, self.codec.stage(raw))
    }

    /// Makes a scope's objects equal a list: in one step, or if the cache is compact one object at a
    /// time, so that only that one is ever held decoded. Cancel it only to stop the scope.
    pub async fn replace(&self, scope: &Scope, listed: Vec<(Key, Staged)>) {
        let mut present = Some(Vec::from_iter(listed.iter().map(|(key, _)| key.clone())));
        let step = if self.subject.compact { 1 } else { usize::MAX };
        let (initial, mut listed) = (!scope.is_listed(), listed.into_iter());
        while present.is_some() || listed.len() > 0 {
            let batch = listed.by_ref().take(step);
            let batch = Vec::from_iter(batch.map(|(key, item)| (key, self.codec.unstage(item))));
            let present = present.take();
            self.change(scope, |cache, notices| {
                if let Some(present) = present {
                    cache.retain(scope.namespace.as_deref(), &present, notices);
                }
                notices.reserve(batch.len());
                for (key, version) in batch {
                    match version {
                        Some(version) => cache.put(key, version, initial, notices),
                        None => notices.extend(cache.resync(key)),
                    }
                }
                if listed.len() == 0 {
                    scope.mark_listed();
                }
            });
            consume_budget().await;
        }
    }

    /// Shows `handler` every object again, apart from those that are not being kept current.
    pub async fn resync(&self, handler: &Arc<Handler>) {
        for scope in self.scopes().iter().filter(|scope| scope.status().is_synced()) {
            let keys = Vec::from_iter(self.cache.read().keys(scope.namespace.as_deref()).cloned());
            for keys in keys.chunks(RESYNC_BATCH) {
                self.dispatcher.tell(handler, || {
                    let cache = self.cache.read();
                    keys.iter().filter_map(|key| cache.resync(key.clone())).collect()
                });
                yield_now().await;
            }
        }
    }

    pub fn set_scopes(self: &Arc<Self>, wanted: BTreeSet<Option<String>>) {
        // Asking for a running informer again must not wait for its handlers.
        if self.scopes.read().keys().eq(&wanted) {
            return;
        }
        self.dispatcher.broadcast(|notices| {
            let (mut cache, mut scopes) = (self.cache.write(), self.scopes.write());
            for (namespace, scope) in scopes.extract_if(.., |name, _| !wanted.contains(name)) {
                scope.stop.cancel();
                cache.retain(namespace.as_deref(), [], notices);
            }
            for namespace in wanted {
                scopes.entry(namespace.clone()).or_insert_with(|| {
                    let scope = Arc::new(Scope::new(namespace, self.stop.child_token()));
                    self.runtime.spawn(Reflector::new(self.clone(), scope.clone()).run());
                    scope
                });
            }
        });
        self.status_changed.send_replace(());
        self.advanced.send_replace(());
    }

    /// Decodes a compact cache's objects, so call it with the cache unlocked.
    pub fn listing<K: Object>(
        &self,
        kept: Vec<Arc<AnyObject>>,
        gaps: Vec<CacheError>,
    ) -> Listing<K> {
        let mut listing = Listing { objects: Vec::with_capacity(kept.len()), gaps };
        for object in kept {
            match self.codec.open(&object) {
                Ok(object) => listing.objects.push(object),
                Err(error) => listing.gaps.push(error.into()),
            }
        }
        listing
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
        let subscribers = self.dispatcher.len();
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
