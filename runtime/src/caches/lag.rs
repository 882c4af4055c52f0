//! Waits until the caches have seen a write.

use std::time::Duration;

use kube::core::ObjectMeta;
use tokio::time::{Instant, sleep, timeout};
use watchkeep_client::{Key, Kind, Query, Received};
use watchkeep_informer::untyped::{AnyInformer, Factory, Watched};

/// A cache's claim to be current may overlook a write that was this recent.
const MARGIN: Duration = Duration::from_secs(1);

/// A write that the server accepted, or may have.
#[derive(Clone, Copy)]
pub(crate) enum Write<'a> {
    /// The object was created or changed. The fields are its metadata and the server's reply.
    Stored(&'a ObjectMeta, &'a Received),
    /// The object that had this UID is gone, or terminating.
    Deleted(&'a str),
    /// An object whose name is not known may have been created.
    Unknown,
}

/// What a cache must show to prove that it has seen a write.
#[derive(Clone)]
enum Expected {
    Version(String),
    Gone { uid: String, or_terminating: bool },
    Unknown,
}

/// Removing the last finalizer deletes the object, and the reply has no new version.
fn is_released(meta: &ObjectMeta) -> bool {
    meta.deletion_timestamp.is_some()
        && meta.finalizers.as_ref().is_none_or(Vec::is_empty)
        && meta.deletion_grace_period_seconds.unwrap_or(0) == 0
}

impl Write<'_> {
    fn expected(self) -> Option<Expected> {
        Some(match self {
            Self::Unknown => Expected::Unknown,
            Self::Deleted(uid) => Expected::Gone { uid: uid.into(), or_terminating: true },
            Self::Stored(meta, _) if is_released(meta) => {
                Expected::Gone { uid: meta.uid.clone()?, or_terminating: false }
            }
            Self::Stored(meta, _) => Expected::Version(
                meta.resource_version.clone().filter(|version| !version.is_empty())?,
            ),
        })
    }

    /// The caches that have yet to show this write to the object at `key`.
    pub fn lags(self, factory: &Factory, kind: &Kind, key: &Key) -> Vec<Lag> {
        let Some(expected) = self.expected() else { return Vec::new() };
        let written_at = Instant::now();
        let lag = |informer: &AnyInformer| {
            let cache = informer.watched(key.namespace())?;
            // A cached object that stops matching the query arrives as a delete.
            let will_see = cache.holds(key, |_| true)
                || match self {
                    Self::Stored(meta, reply) => reply.is_selected_by(informer.query(), meta),
                    Self::Deleted(_) => false,
                    Self::Unknown => true,
                };
            let lag = Lag { cache, key: key.clone(), expected: expected.clone(), written_at };
            (will_see && !lag.is_over()).then_some(lag)
        };
        factory.of_kind(kind).iter().filter_map(lag).collect()
    }
}

/// Whether a filled cache has no object under `key`, although `selects` says that its query would match it.
/// The cache need not be current.
pub(crate) fn lacks(
    factory: &Factory,
    kind: &Kind,
    key: &Key,
    selects: impl Fn(&Query) -> bool,
) -> bool {
    factory.of_kind(kind).iter().any(|informer| {
        let cache = informer.watched(key.namespace());
        cache.is_some_and(|cache| cache.is_listed() && !cache.holds(key, |_| true))
            && selects(informer.query())
    })
}

/// A cache that has yet to show a write.
#[derive(Clone)]
pub(crate) struct Lag {
    cache: Watched,
    key: Key,
    expected: Expected,
    written_at: Instant,
}

impl Lag {
    fn is_over(&self) -> bool {
        let Self { cache, key, .. } = self;
        cache.is_stopped()
            || match &self.expected {
                Expected::Version(written) => {
                    match written.parse::<u64>().ok().zip(cache.version()) {
                        Some((written, reached)) => reached >= written,
                        None => cache.holds(key, |now| now.resource_version() == written),
                    }
                }
                Expected::Gone { uid, or_terminating } => !cache.holds(key, |now| {
                    now.uid() == uid && !(*or_terminating && now.is_terminating())
                }),
                Expected::Unknown => false,
            }
    }

    /// Waits until the cache shows the write, or has caught up with a later state. It has no timeout.
    pub async fn ended(&self) {
        let is_passed = || self.cache.has_reached(self.written_at + MARGIN);
        self.cache.wait_until(|| self.is_over() || is_passed()).await;
    }

    /// Waits as [`ended`](Self::ended) does, for at most `patience`. After that the cache counts as behind, and catches up.
    pub async fn ended_or_doubted(self, patience: Duration) {
        match self.expected {
            // The server may still be working on the request, so an early catch-up would prove nothing.
            Expected::Unknown => sleep(patience).await,
            _ if timeout(patience, self.ended()).await.is_ok() => return,
            _ => tracing::debug!(what = ?self.cache, "the caches have not seen a sync's write"),
        }
        self.cache.doubt(match &self.expected {
            Expected::Version(written) => written.parse().ok(),
            _ => None,
        });
    }
}
