//! Waits until the caches have seen a write.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::core::ObjectMeta;
use watchkeep_client::{Kind, Received};

use super::running::{Running, Shared};
use crate::{Informers, Key, diagnostics::Scope};

/// A write that the server accepted.
#[derive(Debug)]
#[non_exhaustive]
pub enum Write<'a> {
    /// The object was created or changed. The fields are its metadata and the server's reply.
    Stored(&'a ObjectMeta, &'a Received),
    /// The object that had this metadata is gone, or terminating.
    Deleted(&'a ObjectMeta),
}

/// What a cache must show to prove that it has seen a write.
#[derive(Clone)]
enum ExpectedState {
    Version(u64),
    Gone { uid: String, or_terminating: bool },
}

impl Write<'_> {
    fn expected(&self) -> Option<ExpectedState> {
        let (Self::Stored(meta, _) | Self::Deleted(meta)) = self;
        // Removing the last finalizer deletes the object, and the reply has no new version.
        let released = meta.deletion_timestamp.is_some()
            && meta.finalizers.as_ref().is_none_or(Vec::is_empty)
            && meta.deletion_grace_period_seconds.unwrap_or(0) == 0;
        match self {
            Self::Deleted(_) => {
                Some(ExpectedState::Gone { uid: meta.uid.clone()?, or_terminating: true })
            }
            _ if released => {
                Some(ExpectedState::Gone { uid: meta.uid.clone()?, or_terminating: false })
            }
            Self::Stored(..) => {
                meta.resource_version.as_ref()?.parse().ok().map(ExpectedState::Version)
            }
        }
    }

    /// Whether the informer will see this write. A cached object that stops matching its query arrives as a delete.
    fn concerns(&self, informer: &Running, key: &Key) -> bool {
        informer.shared.store.cache.read().version_id(key).is_some()
            || matches!(self, Self::Stored(meta, all) if all.is_selected_by(&informer.spec.query, meta))
    }
}

impl ExpectedState {
    fn is_in(&self, shared: &Shared, scope: &Scope, key: &Key) -> bool {
        scope.stop.is_cancelled()
            || match self {
                Self::Version(written) => {
                    let reached = scope.progress.lock().resource_version.parse::<u64>();
                    reached.ok().is_none_or(|reached| reached >= *written)
                }
                Self::Gone { uid, or_terminating } => (shared.store.cache.read().version_id(key))
                    .is_none_or(|(_, now)| {
                        now.uid() != uid || (*or_terminating && now.terminating)
                    }),
            }
    }
}

impl Informers {
    /// Returns a future for each informer that has yet to see `write`. It ends when that happens, with no timeout.
    pub fn lagging(&self, kind: &Kind, write: &Write) -> Vec<BoxFuture<'static, ()>> {
        let Some(expected) = write.expected() else { return Vec::new() };
        let (Write::Stored(meta, _) | Write::Deleted(meta)) = write;
        let key = Key::from(*meta);
        let wait = |informer: Arc<Running>| -> Option<BoxFuture<'static, ()>> {
            let (shared, key, expected) = (informer.shared.clone(), key.clone(), expected.clone());
            let scope = shared.scopes.of(key.namespace())?;
            let mut advanced = shared.scopes.changes.resource_version.subscribe();
            if !write.concerns(&informer, &key) || expected.is_in(&shared, &scope, &key) {
                return None;
            }
            Some(Box::pin(async move {
                while !expected.is_in(&shared, &scope, &key) && advanced.changed().await.is_ok() {}
            }))
        };
        self.running(kind).into_iter().filter_map(wait).collect()
    }
}
