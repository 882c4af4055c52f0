//! What a sync reads and writes through.

mod apply;
mod conflict;
mod drift;
mod finalizer;
mod ledger;
mod merge;
mod read;
mod respelt;
mod write;

use std::{fmt, sync::Arc, time::Duration};

use kube::{Resource, core::ApiResource};
use parking_lot::Mutex;
use serde::Serialize;
use watchkeep_informer::{AsObject, Object};

pub use self::conflict::ConflictRetry;
pub(crate) use self::{ledger::Ledger, respelt::Respelt};
use crate::{Cluster, Severity, events::Occurrence};

/// A type that a [`Cx`] can write. It need not model the whole object.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object that can be written",
    note = "it needs `kube::Resource`, `Clone`, `Serialize` and `Deserialize`"
)]
pub trait Writable: Object + Serialize + Clone {}

#[diagnostic::do_not_recommend]
impl<K: Object + Serialize + Clone> Writable for K {}

/// A type whose kind a `Cx<D>` knows: any [`Resource`] with `D` as its `DynamicType`.
// A bound of its own, as the compiler shows no advice for a failed `Resource<DynamicType = D>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object that this context can address",
    note = "for a `DynamicObject`, use `cx.dynamic(resource)`"
)]
pub trait Addressable<D>: Resource<DynamicType = D> {}

#[diagnostic::do_not_recommend]
impl<K: Resource> Addressable<K::DynamicType> for K {}

/// One sync's access to one cluster: writes, reads past the cache, and Events.
///
/// - The key is not synced again until the caches have seen these writes, or 2 s have passed. So a sync
///   that creates what it does not find in a cache creates it once.
/// - Each request is sent once. If the server answers with `Retry-After`, the key waits that long.
/// - Cancelling a write may or may not stop it from taking effect. Cancelling a read changes nothing.
///
/// There are three ways to write, each for an object and for its status. Unless you know that you need
/// another, [`apply_if_changed`](Self::apply_if_changed) what you own and [`update_status`](Self::update_status).
///
/// | | Object | Status |
/// |---|---|---|
/// | Edit what you read; a concurrent change is a conflict | [`update`](Self::update) | [`update_status`](Self::update_status) |
/// | Declare your fields, and leave the rest to others | [`apply_if_changed`](Self::apply_if_changed) | [`apply_status`](Self::apply_status) |
/// | Send a merge patch of your own | [`patch`](Self::patch) | [`patch_status`](Self::patch_status) |
///
/// `D` is `()`, except in a context made by [`dynamic`](Self::dynamic).
#[derive(Clone)]
pub struct Cx<D = ()> {
    cluster: Cluster,
    controller: Arc<str>,
    field_manager: Arc<str>,
    ledger: Arc<Mutex<Ledger>>,
    dynamic: D,
}

impl Cx {
    pub(crate) fn new(cluster: Cluster, controller: Arc<str>) -> Self {
        let field_manager = controller.clone();
        Self { cluster, controller, field_manager, ledger: Arc::default(), dynamic: () }
    }

    pub(crate) fn take_ledger(&self) -> Ledger {
        std::mem::take(&mut self.ledger.lock())
    }

    /// The same context for `DynamicObject`s of one kind.
    pub fn dynamic(&self, resource: ApiResource) -> Cx<ApiResource> {
        let Self { cluster, controller, field_manager, ledger, dynamic: () } = self.clone();
        Cx { cluster, controller, field_manager, ledger, dynamic: resource }
    }
}

impl<D: Clone> Cx<D> {
    /// The same context for another cluster.
    #[must_use]
    pub fn in_cluster(&self, cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), ..self.clone() }
    }

    /// The same context with another field manager for applies. Default: the controller's name.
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
    /// No worker is held, and no trigger is lost. Use it to stand back after a conflict: the rival's
    /// write would cut a backoff or a [`Next::After`](crate::Next::After) short.
    pub fn hold_for(&self, pause: Duration) {
        self.ledger.lock().hold_for(pause);
    }

    /// Records an Event about `object`, from this controller. It never blocks or fails.
    ///
    /// Repeats raise one Event's count, many similar ones are combined, and after 25 for one object and
    /// type only one is written in each five minutes. Needs `create` and `patch` on `events`.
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
        let occurrence = Occurrence::now(&self.controller, about, type_, reason, message.into());
        self.cluster.0.recorder.record(occurrence);
    }
}

impl<D> fmt::Debug for Cx<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, controller, .. } = self;
        f.debug_struct("Cx").field("cluster", cluster).field("controller", controller).finish()
    }
}
