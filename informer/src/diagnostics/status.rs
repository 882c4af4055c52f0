//! The status and progress of each watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::discriminant,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use watchkeep_client::{ApiError, Kind};

use super::freshness::Freshness;
use crate::CacheError;

/// The status of an informer, or of one of its namespaces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Status {
    /// The first list and watch are under way.
    Pending,
    /// The cache is filled and being kept current.
    Synced,
    /// The latest attempt failed and will be repeated. The cache keeps what it had, and this lasts until it has caught up.
    Failing(ApiError),
}

impl Status {
    /// Whether the cache is filled and being kept current.
    pub fn is_synced(&self) -> bool {
        matches!(self, Self::Synced)
    }

    /// Why it is failing, if it is. [`ApiError::code`] tells a missing CRD (404) from missing rights (403).
    pub fn error(&self) -> Option<&ApiError> {
        match self {
            Self::Failing(error) => Some(error),
            _ => None,
        }
    }

    /// Whether it is failing because the server does not have the kind, as when its CRD is not installed.
    pub fn is_kind_missing(&self) -> bool {
        self.error().is_some_and(|error| error.code() == Some(404))
    }

    fn differs_from(&self, other: &Self) -> bool {
        discriminant(self) != discriminant(other)
            || self.error().map(ApiError::code) != other.error().map(ApiError::code)
    }
}

/// The state of one watch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScopeReport {
    /// The kind and namespace, as text for messages.
    pub what: String,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// The watch's status.
    pub status: Status,
    /// Whether its kind is missing, and optional to all who use it. That is no fault.
    pub is_absent: bool,
    /// The resource version from which the watch would resume.
    pub resource_version: String,
    /// The time since it last received anything from the server.
    pub since_contact: Duration,
    /// The format that its last list came in, `json` or `protobuf`. `None` before the first.
    pub format: Option<&'static str>,
    /// Whether its last list was streamed, rather than paged.
    pub streamed: bool,
}

/// The part of an informer that one reflector fills: a namespace, or the whole cluster.
pub(crate) struct Scope {
    pub namespace: Option<String>,
    pub what: String,
    pub stop: CancellationToken,
    pub relist: Notify,
    /// Wakes the reflector when the cache has to catch up.
    pub asked: Notify,
    pub triggers_only: bool,
    pub progress: Mutex<Progress>,
    pub changes: Changes,
    need: Arc<Need>,
}

/// What the users of an informer have said of it. If none has said anything, it is needed.
#[derive(Default)]
pub(crate) struct Need {
    pub is_optional: AtomicBool,
    pub is_required: AtomicBool,
}

pub(crate) struct Progress {
    pub status: Status,
    /// Set under the cache's lock, when the last object of the first list enters the cache.
    pub is_listed: bool,
    has_synced: bool,
    /// Subscribers have been given every event up to this version.
    pub resource_version: String,
    pub last_contact: Instant,
    pub freshness: Freshness,
    pub format: Option<&'static str>,
    pub streamed: bool,
}

/// Change notifications, shared by all the scopes of an informer.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    pub status: watch::Sender<()>,
    pub resource_version: watch::Sender<()>,
    /// A watch has caught up, or its status has changed.
    pub freshness: watch::Sender<()>,
}

impl Scope {
    pub fn status(&self) -> Status {
        self.progress.lock().status.clone()
    }

    /// Whether `status` shows that the kind is missing, and that is no fault.
    pub fn is_absent(&self, status: &Status) -> bool {
        let Need { is_optional, is_required } = &*self.need;
        status.is_kind_missing() && is_optional.load(Relaxed) && !is_required.load(Relaxed)
    }

    pub fn set_status(&self, status: Status) {
        let mut progress = self.progress.lock();
        let changed = progress.status.differs_from(&status);
        progress.has_synced |= status.is_synced();
        progress.status = status;
        drop(progress);
        if changed {
            self.changes.status.send_replace(());
            self.changes.freshness.send_replace(());
        }
    }

    /// The version that the cache has reached, if that is a number.
    pub fn version(&self) -> Option<u64> {
        self.progress.lock().resource_version.parse().ok()
    }

    pub fn reached(&self, resource_version: &str) {
        let mut progress = self.progress.lock();
        resource_version.clone_into(&mut progress.resource_version);
        progress.last_contact = Instant::now();
        drop(progress);
        self.changes.resource_version.send_replace(());
    }

    /// The error that reads return until the first list is complete.
    pub fn unlisted(&self) -> Option<CacheError> {
        let progress = self.progress.lock();
        let cause = progress.status.error().cloned();
        (!progress.is_listed).then(|| CacheError::NotListed { what: self.what.clone(), cause })
    }
}

/// All the scopes of one informer. To hold both locks, lock the cache first.
#[derive(Default)]
pub(crate) struct Scopes {
    by_namespace: RwLock<BTreeMap<Option<String>, Arc<Scope>>>,
    pub changes: Changes,
    pub stop: CancellationToken,
    /// No sync reads the cache, so it never has to catch up.
    pub triggers_only: bool,
    pub need: Arc<Need>,
}

impl Scopes {
    pub fn new(triggers_only: bool) -> Self {
        Self { triggers_only, ..Self::default() }
    }

    pub(super) fn any(&self, test: impl Fn(&Progress) -> bool) -> bool {
        self.by_namespace.read().values().any(|scope| test(&scope.progress.lock()))
    }

    pub fn all(&self) -> Vec<Arc<Scope>> {
        self.by_namespace.read().values().cloned().collect()
    }

    /// The scope that objects of this namespace belong to.
    pub fn of(&self, namespace: Option<&str>) -> Option<Arc<Scope>> {
        let scopes = self.by_namespace.read();
        scopes.get(&None).or_else(|| scopes.get(&namespace.map(Into::into))).cloned()
    }

    pub fn are(&self, namespaces: &BTreeSet<Option<String>>) -> bool {
        self.by_namespace.read().keys().eq(namespaces)
    }

    /// Stops and removes the scopes that are not wanted, and returns their namespaces.
    pub fn retain(&self, wanted: &BTreeSet<Option<String>>) -> Vec<Option<String>> {
        let mut scopes = self.by_namespace.write();
        let removed = scopes.extract_if(.., |namespace, _| !wanted.contains(namespace));
        removed.inspect(|(_, scope)| scope.stop.cancel()).map(|(namespace, _)| namespace).collect()
    }

    /// Returns the new scope, or `None` if the namespace already has one.
    pub fn add(&self, kind: &Kind, namespace: Option<String>) -> Option<Arc<Scope>> {
        let mut scopes = self.by_namespace.write();
        let what =
            namespace.as_ref().map_or(kind.to_string(), |name| format!("{kind} in {name:?}"));
        let progress = Mutex::new(Progress {
            status: Status::Pending,
            is_listed: false,
            has_synced: false,
            resource_version: String::new(),
            last_contact: Instant::now(),
            freshness: Freshness::default(),
            format: None,
            streamed: false,
        });
        let (stop, changes) = (self.stop.child_token(), self.changes.clone());
        let (relist, asked, triggers_only) = (Notify::new(), Notify::new(), self.triggers_only);
        let need = self.need.clone();
        let scope =
            Scope { namespace, what, stop, relist, asked, triggers_only, progress, changes, need };
        let is_new = !scopes.contains_key(&scope.namespace);
        is_new.then(|| scopes.entry(scope.namespace.clone()).or_insert(Arc::new(scope)).clone())
    }

    pub fn status(&self) -> Status {
        let statuses = self.all().into_iter().map(|scope| scope.status());
        let worst = statuses.max_by_key(|status| (status.error().is_some(), !status.is_synced()));
        worst.unwrap_or(Status::Synced)
    }

    /// True if each scope has synced or is failing, and at least one has synced. Also true with no scopes.
    pub fn has_synced(&self) -> bool {
        let (scopes, synced) = (self.all(), |scope: &Arc<Scope>| scope.progress.lock().has_synced);
        scopes.iter().all(|scope| synced(scope) || scope.status().error().is_some())
            && (scopes.is_empty() || scopes.iter().any(synced))
    }

    pub async fn synced(&self) {
        let mut changes = self.changes.status.subscribe();
        while !self.has_synced() && changes.changed().await.is_ok() {}
    }

    pub fn reports(&self) -> Vec<ScopeReport> {
        let report = |scope: Arc<Scope>| {
            let progress = scope.progress.lock();
            ScopeReport {
                what: scope.what.clone(),
                namespace: scope.namespace.clone(),
                status: progress.status.clone(),
                is_absent: scope.is_absent(&progress.status),
                resource_version: progress.resource_version.clone(),
                since_contact: progress.last_contact.elapsed(),
                format: progress.format,
                streamed: progress.streamed,
            }
        };
        self.all().into_iter().map(report).collect()
    }
}
