//! Waits until the caches have seen a write.

use std::{fmt, sync::Arc, time::Duration};

use kube::core::ObjectMeta;
use tokio::time::{Instant, sleep, timeout};
use watchkeep_client::{Kind, Received};

use super::running::{Running, Shared};
use crate::{Informers, Key, diagnostics::Scope};

/// A cache's claim to be current may overlook a write that was this recent.
const MARGIN: Duration = Duration::from_secs(1);

/// A write that the server accepted, or may have.
#[derive(Debug)]
#[non_exhaustive]
pub enum Write<'a> {
    /// The object was created or changed. The fields are its metadata and the server's reply.
    Stored(&'a ObjectMeta, &'a Received),
    /// The object that had this metadata is gone, or terminating.
    Deleted(&'a ObjectMeta),
    /// An object whose name is not known may have been created in this one's namespace.
    Unknown(&'a ObjectMeta),
}

/// What a cache must show to prove that it has seen a write.
#[derive(Clone)]
enum ExpectedState {
    Version(String),
    Gone { uid: String, or_terminating: bool },
    Unknown,
}

impl Write<'_> {
    fn meta(&self) -> &ObjectMeta {
        let (Self::Stored(meta, _) | Self::Deleted(meta) | Self::Unknown(meta)) = self;
        meta
    }

    fn expected(&self) -> Option<ExpectedState> {
        let meta = self.meta();
        // Removing the last finalizer deletes the object, and the reply has no new version.
        let released = meta.deletion_timestamp.is_some()
            && meta.finalizers.as_ref().is_none_or(Vec::is_empty)
            && meta.deletion_grace_period_seconds.unwrap_or(0) == 0;
        match self {
            Self::Unknown(_) => Some(ExpectedState::Unknown),
            Self::Deleted(_) => {
                Some(ExpectedState::Gone { uid: meta.uid.clone()?, or_terminating: true })
            }
            _ if released => {
                Some(ExpectedState::Gone { uid: meta.uid.clone()?, or_terminating: false })
            }
            Self::Stored(..) => {
                let version = meta.resource_version.clone();
                version.filter(|version| !version.is_empty()).map(ExpectedState::Version)
            }
        }
    }

    /// Whether the informer will see this write. A cached object that stops matching its query arrives as a delete.
    fn concerns(&self, informer: &Running, key: &Key) -> bool {
        informer.shared.store.cache.read().version_id(key).is_some()
            || matches!(self, Self::Unknown(_))
            || matches!(self, Self::Stored(meta, all) if all.is_selected_by(&informer.spec.query, meta))
    }
}

/// A cache that has yet to show a write. Made by [`Informers::lagging`].
pub struct Lag {
    shared: Arc<Shared>,
    scope: Arc<Scope>,
    key: Key,
    expected: ExpectedState,
    written_at: Instant,
}

impl Lag {
    fn is_over(&self) -> bool {
        let Self { shared, scope, key, .. } = self;
        let cache = || shared.store.cache.read();
        scope.stop.is_cancelled()
            || match &self.expected {
                ExpectedState::Version(written) => {
                    match written.parse::<u64>().ok().zip(scope.version()) {
                        Some((written, reached)) => reached >= written,
                        None => (cache().version_id(key))
                            .is_some_and(|(_, now)| now.resource_version() == written),
                    }
                }
                ExpectedState::Gone { uid, or_terminating } => (cache().version_id(key))
                    .is_none_or(|(_, now)| {
                        now.uid() != uid || (*or_terminating && now.terminating)
                    }),
                ExpectedState::Unknown => false,
            }
    }

    /// Waits until the cache shows the write, or has caught up with a later state. It has no timeout.
    pub async fn ended(&self) {
        let mut advanced = self.shared.scopes.changes.resource_version.subscribe();
        let is_passed =
            || self.scope.progress.lock().freshness.has_reached(self.written_at + MARGIN);
        while !self.is_over() && !is_passed() && advanced.changed().await.is_ok() {}
    }

    /// Waits as [`ended`](Self::ended) does, for at most `patience`. After that the cache counts as behind, and catches up.
    pub async fn ended_or_doubted(self, patience: Duration) {
        match self.expected {
            // The server may still be working on the request, so an early catch-up would prove nothing.
            ExpectedState::Unknown => sleep(patience).await,
            _ if timeout(patience, self.ended()).await.is_ok() => return,
            _ => tracing::debug!(what = self.scope.what, "the caches have not seen a sync's write"),
        }
        self.scope.doubt(match &self.expected {
            ExpectedState::Version(written) => written.parse().ok(),
            _ => None,
        });
    }
}

impl fmt::Debug for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lag").field(&self.scope.what).field(&self.key).finish()
    }
}

impl Informers {
    /// The caches that have yet to show `write`.
    pub fn lagging(&self, kind: &Kind, write: &Write) -> Vec<Lag> {
        let Some(expected) = write.expected() else { return Vec::new() };
        let (key, written_at) = (Key::from(write.meta()), Instant::now());
        let lag = |informer: Arc<Running>| {
            let (shared, key, expected) = (informer.shared.clone(), key.clone(), expected.clone());
            let scope = shared.scopes.of(key.namespace())?;
            let lag = Lag { shared, scope, key, expected, written_at };
            (write.concerns(&informer, &lag.key) && !lag.is_over()).then_some(lag)
        };
        self.running(kind).into_iter().filter_map(lag).collect()
    }
}
