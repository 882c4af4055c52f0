//! Reads that bring the key back when their object changes.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::core::DynamicObject;
use watchkeep_client::Kind;
use watchkeep_informer::{CacheError, Informer, Key, Object, untyped::AnyInformer};

use super::Cx;

/// The controller's side of the tracked reads of one sync.
pub(crate) trait Tracker: Send + Sync {
    /// Queues the sync's key at each later change to the object, until a later sync has ended without this call.
    fn track(&self, informer: &AnyInformer, key: &Key);

    /// The same for each object whose annotation has the full name of `owner`. It keeps the informer running so long.
    fn track_children(&self, informer: &Informer<DynamicObject>, owner: &str);

    /// Queues the sync's key when a kind has come, unless a later sync has ended before.
    fn sync_after(&self, is_served: BoxFuture<'static, ()>);
}

/// # Reads from a cache
impl<D: Clone> Cx<D> {
    /// As [`Informer::get`], and this key is synced again when that object appears, changes or goes.
    ///
    /// No change after the read is missed. A key tracks what its latest sync has tracked, and nothing else.
    /// Pass the informer to [`Controller::reads`](crate::Controller::reads), so that the workers wait for it.
    /// It fails in the context of a [tenant](Self::as_user).
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::ConfigMap, watchkeep::*};
    /// # async fn sync(key: Key, cx: Cx, maps: Informer<ConfigMap>) -> Result<Next> {
    /// let Some(settings) = cx.track(&maps, &key.sibling("settings"))? else { return Ok(Next::Done) };
    /// # Ok(Next::Done) }
    /// ```
    pub fn track<K: Object>(
        &self,
        informer: &Informer<K>,
        key: &Key,
    ) -> Result<Option<Arc<K>>, CacheError> {
        if self.user.is_some() {
            return Err(CacheError::Impersonated);
        }
        // First, so that a change which the read does not show is reported.
        self.tracker().iter().for_each(|tracker| tracker.track(&AnyInformer::of(informer), key));
        informer.get(key)
    }

    /// `None` outside a sync, where nothing would ever end the tracking.
    pub(super) fn tracker(&self) -> Option<&dyn Tracker> {
        self.sync.tracker.as_deref().filter(|_| !self.pending().is_outside_a_sync)
    }

    /// Tracks an object in every informer of its kind.
    pub(super) fn track_in_all(&self, kind: &Kind, key: &Key) {
        if let Some(tracker) = self.tracker() {
            self.cluster
                .factory()
                .of_kind(kind)
                .iter()
                .for_each(|informer| tracker.track(informer, key));
        }
    }
}
