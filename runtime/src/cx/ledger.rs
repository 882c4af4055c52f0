use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep_until, timeout};
use watchkeep_informer::{Key, internal::Kind};

use crate::Cluster;

/// The longest that a key waits for the caches to show its writes.
const CACHE_WAIT: Duration = Duration::from_secs(2);

/// As good as for ever, and safe to add to a clock.
const LONGEST_HOLD: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// What one sync did that bears on when its key may run again.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) lagging: Vec<BoxFuture<'static, ()>>,
    not_before: Option<Instant>,
    /// Objects with generated names that may or may not exist, and must be given time to show up.
    pub(super) creates_in_doubt: usize,
    /// The resource versions that its writes made, and the UIDs that it deleted.
    pub written: Vec<String>,
    /// The object last received, so that an update of it needs no second read.
    latest: Option<(Cluster, Kind, Key, Arc<[u8]>)>,
}

impl Ledger {
    pub(super) fn hold_for(&mut self, wait: Duration) {
        self.not_before = self.not_before.max(Some(Instant::now() + wait.min(LONGEST_HOLD)));
    }

    /// How much longer the key is to be kept back.
    pub fn held_for(&self) -> Duration {
        self.not_before.map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(super) fn remember(&mut self, cluster: &Cluster, kind: &Kind, key: Key, json: Arc<[u8]>) {
        self.latest = Some((cluster.clone(), kind.clone(), key, json));
    }

    pub(super) fn recall(&self, cluster: &Cluster, kind: &Kind, key: &Key) -> Option<Arc<[u8]>> {
        let (from, of_kind, of_key, json) = self.latest.as_ref()?;
        (Arc::ptr_eq(&from.0, &cluster.0) && of_kind == kind && of_key == key).then(|| json.clone())
    }

    /// What the key must wait for, if anything.
    pub fn wait(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        if self.creates_in_doubt > 0 {
            self.hold_for(CACHE_WAIT);
        }
        let (lagging, not_before) = (std::mem::take(&mut self.lagging), self.not_before);
        (!lagging.is_empty() || not_before.is_some()).then_some(async move {
            if timeout(CACHE_WAIT, join_all(lagging)).await.is_err() {
                tracing::debug!("the caches have not seen this sync's writes; going on regardless");
            }
            if let Some(not_before) = not_before {
                sleep_until(not_before).await;
            }
        })
    }
}
