//! How current one watch's part of a cache is.

use std::sync::Arc;

use tokio::time::Instant;

use super::shared::Shared;
use crate::{Key, Status, diagnostics::Scope, store::VersionId};

/// The part of a cache that one watch fills. Holding it does not keep the informer running.
#[derive(derive_more::Debug)]
#[debug("{}", scope.what)]
#[derive(Clone)]
pub struct Watched {
    pub(super) shared: Arc<Shared>,
    pub(super) scope: Arc<Scope>,
}

impl Watched {
    /// `None` for the whole cluster.
    pub fn namespace(&self) -> Option<&str> {
        self.scope.namespace.as_deref()
    }

    /// The watch's status.
    pub fn status(&self) -> Status {
        self.scope.status()
    }

    /// Whether its first list is in the cache.
    pub fn is_listed(&self) -> bool {
        self.scope.progress.lock().is_listed
    }

    /// Whether the watch has ended for good.
    pub fn is_stopped(&self) -> bool {
        self.scope.stop.is_cancelled()
    }

    /// The number of its objects.
    pub fn count(&self) -> usize {
        self.shared.store.cache.read().keys(self.namespace()).count()
    }

    /// Whether the cache has an object with this key, in a version that passes `test`.
    pub fn holds(&self, key: &Key, test: impl FnOnce(&VersionId) -> bool) -> bool {
        self.shared.store.cache.read().version(key).is_some_and(|(_, version)| test(&version.id))
    }

    /// The resource version up to which the handlers have had every event, if that is a number.
    pub fn version(&self) -> Option<u64> {
        self.scope.version()
    }

    /// Whether the cache is known to hold all that the server had at `time`.
    pub fn has_reached(&self, time: Instant) -> bool {
        self.scope.progress.lock().freshness.has_reached(time)
    }

    /// Waits until `is_done` holds. It is asked again each time that the cache advances.
    pub async fn wait_until(&self, is_done: impl Fn() -> bool) {
        let mut advanced = self.scope.changes.resource_version.subscribe();
        while !is_done() && advanced.changed().await.is_ok() {}
    }

    /// The cache counts as behind until it has caught up with the server as it is now. If the server is known to have
    /// reached a `version`, a quiet watch proves nothing while the cache lacks that.
    pub fn doubt(&self, version: Option<u64>) {
        self.scope.doubt(version);
    }
}
