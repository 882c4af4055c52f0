//! The context through which a sync reads and writes.

// The reference lists the methods in the order of these groups: the usual writes, the reads, and the other writes.
mod children;
mod finalizer;
mod update;

mod outcome;
mod read;
mod tenant;
mod track;

mod apply;
mod conflict;
mod subresource;
mod verbs;

mod disclosure;
mod health;
mod inventory;
mod journal;
mod json;
mod pending_writes;
mod send;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, core::ApiResource};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use watchkeep_client::{AsObject, Key, Kind, Object, User};

#[cfg(feature = "webhooks")]
pub(crate) use self::apply::ONLY_CREATE;
pub(crate) use self::{
    apply::{AcceptedApplies, Fight},
    children::annotated_owner,
    journal::{Journal, Replacement},
    pending_writes::{ObjectId, PendingWrites, Unseen},
    track::Tracker,
};
pub use self::{
    children::{Children, NotOwned},
    conflict::ConflictRetry,
    finalizer::CleanUp,
    journal::{RecordedEvent, SentWrite},
    outcome::{Action, Outcome},
};
use crate::{
    Cluster, Severity,
    events::{Guard, Occurrence},
    lease::Fence,
};

/// A type that a [`Cx`] can write. It need not model the whole object.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object that can be written",
    note = "it needs `kube::Resource`, `Clone`, `Serialize` and `Deserialize`"
)]
pub trait Writable: Object + Serialize + Clone {}

#[diagnostic::do_not_recommend]
impl<K: Object + Serialize + Clone> Writable for K {}

/// A type whose kind a `Cx<D>` knows: any [`Resource`] with `D` as its `DynamicType`.
// A separate trait, because the compiler cannot show our advice for a failed `Resource<DynamicType = D>` bound.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object that this context can address",
    note = "for a `DynamicObject`, use `cx.dynamic(resource)`"
)]
pub trait Addressable<D>: Resource<DynamicType = D> {}

#[diagnostic::do_not_recommend]
impl<K: Resource> Addressable<K::DynamicType> for K {}

/// One sync's access to one cluster: writes, uncached reads and Events.
///
/// - The key is not synced again until the caches have seen these writes. So a sync
///   that creates what it does not find in a cache creates it once.
/// - No request is repeated if the server may have processed it. If the server answers with `Retry-After`, the key waits that long.
/// - Cancelling a write may or may not stop it from taking effect. Cancelling a read changes nothing.
///
/// # The four writes that most syncs need
///
/// | To | Call |
/// |---|---|
/// | Make the objects that yours owns, keep them as wanted, and prune them | [`children_of`](Self::children_of) |
/// | Report on your object | [`update_status`](Self::update_status) |
/// | Edit an object that you have read | [`update`](Self::update) |
/// | Clean up before your object goes | [`with_finalizer`](Self::with_finalizer) |
///
/// # Other writes
///
/// | To | Call |
/// |---|---|
/// | Declare your fields of an object that you do not own | [`apply_if_changed`](Self::apply_if_changed), [`apply_status`](Self::apply_status) |
/// | Send a patch of your own | [`patch`](Self::patch), [`patch_status`](Self::patch_status), [`json_patch`](Self::json_patch), [`strategic_patch`](Self::strategic_patch) |
/// | Create or delete once | [`create`](Self::create), [`delete`](Self::delete), [`delete_with`](Self::delete_with) |
/// | Use another subresource | [`scale`](Self::scale), [`evict`](Self::evict) |
/// | Take a finalizer's steps yourself | [`with_clean_up`](Self::with_clean_up), [`add_finalizer`](Self::add_finalizer), [`remove_finalizer`](Self::remove_finalizer) |
///
/// `D` is `()`, except in a context made by [`dynamic`](Self::dynamic).
#[derive(Clone, derive_more::Debug)]
#[debug("Cx({:?}, {cluster:?})", sync.controller)]
pub struct Cx<D = ()> {
    cluster: Cluster,
    field_manager: Arc<str>,
    dry_run: bool,
    user: Option<Arc<User>>,
    sync: Arc<SyncState>,
    dynamic: D,
}

/// What all the contexts of one sync share.
pub(crate) struct SyncState {
    pub controller: Arc<str>,
    /// The manager's own cluster.
    pub home: Cluster,
    pub applies: Arc<AcceptedApplies>,
    /// `None` in a leader task, which has no key to sync again.
    pub tracker: Option<Box<dyn Tracker>>,
    /// That of the key's partition. Without one, the leader's applies.
    pub fence: Option<Fence>,
    pub pending: Mutex<PendingWrites>,
    pub journal: Arc<Mutex<Journal>>,
}

impl Cx {
    pub(crate) fn new(sync: Arc<SyncState>) -> Self {
        let (cluster, field_manager) = (sync.home.clone(), sync.controller.clone());
        Self { cluster, field_manager, dry_run: false, user: None, sync, dynamic: () }
    }

    pub(crate) fn for_task(name: Arc<str>, cluster: Cluster) -> Self {
        Self::new(Arc::new(SyncState {
            controller: name,
            home: cluster,
            applies: Arc::default(),
            tracker: None,
            fence: None,
            pending: Mutex::new(PendingWrites::outside_a_sync()),
            journal: Arc::default(),
        }))
    }

    /// The same context for `DynamicObject`s of one kind.
    pub fn dynamic(&self, resource: ApiResource) -> Cx<ApiResource> {
        self.with_dynamic(resource)
    }
}

/// # Events, and other contexts
impl<D: Clone> Cx<D> {
    fn with_dynamic<T>(&self, dynamic: T) -> Cx<T> {
        let Self { cluster, field_manager, dry_run, user, sync, .. } = self.clone();
        Cx { cluster, field_manager, dry_run, user, sync, dynamic }
    }

    fn pending(&self) -> MutexGuard<'_, PendingWrites> {
        let mut pending = self.sync.pending.lock();
        pending.keep_within_bounds();
        pending
    }

    fn id(&self, kind: &Kind, key: &Key) -> ObjectId {
        ObjectId::new(&self.cluster, kind, key)
    }

    pub(crate) fn look_again_in(&self, time: Duration) {
        self.pending().look_again_in(time);
    }

    pub(crate) fn note_wait(&self, waits_for: Option<String>) {
        self.sync.journal.lock().waits_for = waits_for;
    }

    fn note_fields(&self, kind: &Kind, key: &Key, fields: Vec<String>) {
        tracing::debug!(resource = %kind, object = key.to_string(), ?fields, "changed fields");
        self.sync.journal.lock().note_fields(&kind.resource.plural, key, fields);
    }

    /// Whether writes are dry runs, by this context's choice or by `--dry-run`.
    ///
    /// watchkeep cannot hold back a call to anything outside Kubernetes, so check this before you make one.
    pub fn stores_nothing(&self) -> bool {
        self.dry_run || self.cluster.0.is_dry_run
    }

    /// The same context for dry runs. The server checks and answers each write but stores nothing, and no Event is recorded.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    /// The same context for another cluster.
    #[must_use]
    pub fn in_cluster(&self, cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), ..self.clone() }
    }

    /// The same context with another field manager for applies and creates. Default: the controller's name.
    #[must_use]
    pub fn as_manager(&self, field_manager: &str) -> Self {
        Self { field_manager: field_manager.into(), ..self.clone() }
    }

    /// The cluster that it reads and writes.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Keeps this key from being synced again for `pause`, whatever triggers it and however this sync ends.
    ///
    /// The pause occupies no worker and loses no trigger. Use it to back off after a conflict: the other writer's
    /// change triggers the key, which would cut a backoff or a [`Next::After`](crate::Next::After) short.
    pub fn hold_for(&self, pause: Duration) {
        self.pending().hold_for(pause);
    }

    /// Records an Event about `object`, from this controller. It never blocks or fails.
    ///
    /// A repeat raises the existing Event's count, and many similar Events are combined. After 25 for one object and
    /// type, only one is written every five minutes. Needs `create` and `patch` on `events`.
    pub fn record<K: Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        type_: Severity,
        reason: &str,
        message: impl Into<String>,
    ) {
        let object = object.as_object();
        let mut about = object.object_ref(&self.dynamic);
        about.resource_version.clone_from(&object.meta().resource_version);
        self.record_about(about, type_, reason, message.into());
    }

    pub(crate) fn record_about(
        &self,
        about: ObjectReference,
        type_: Severity,
        reason: &str,
        message: String,
    ) {
        if self.stores_nothing() {
            return;
        }
        let [namespace, name] = [&about.namespace, &about.name].map(Option::as_deref);
        let key = Key::new(namespace.unwrap_or(""), name.unwrap_or(""));
        self.sync.journal.lock().note_event(key, type_, reason, &message);
        let occurrence = Occurrence::now(&self.sync.controller, about, type_, reason, message);
        let guard =
            |fence| -> Guard { Box::new(|write| Box::pin(Fence::guard(Some(fence), write))) };
        self.cluster.0.recorder.record(occurrence, self.sync.fence.clone().map(guard));
    }
}
