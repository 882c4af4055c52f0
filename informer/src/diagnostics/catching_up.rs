//! When a cache counts as behind, and when it is asked to catch up.

use tokio::time::Instant;

use super::{
    freshness::Freshness,
    status::{Scope, Scopes, Status},
};
use crate::CacheError;

impl Scope {
    /// The cache counts as behind until it has caught up with the server as it is now.
    pub fn doubt(&self, owed: Option<u64>) {
        let now = Some(Instant::now());
        self.ask(|freshness| {
            (freshness.doubted, freshness.wanted) = (now, now);
            freshness.owed = freshness.owed.max(owed);
        });
    }

    /// As [`doubt`](Self::doubt), but the catch-up waits until a reader needs the cache. Many watches break at once, and
    /// those of a standby or an idle controller need not add to the reconnects.
    pub fn suspect(&self) {
        if !self.triggers_only {
            self.progress.lock().freshness.doubted = Some(Instant::now());
        }
    }

    /// Notes that a watch is open. After a failure, that is not enough until the cache has caught up.
    pub fn set_watching(&self) {
        match self.outdated() {
            None => self.set_status(Status::Synced),
            // No reader would ask for that, as readers wait for a failing watch to work.
            Some(_) => self.want_what_is_doubted(),
        }
    }

    fn want_what_is_doubted(&self) {
        self.ask(|freshness| freshness.wanted = freshness.wanted.max(freshness.doubted));
    }

    /// Whether the watch works, but the cache counts as behind. If so, it now catches up.
    fn must_catch_up(&self) -> bool {
        let progress = self.progress.lock();
        let is_behind = progress.status.is_synced() && progress.freshness.is_behind();
        drop(progress);
        if is_behind {
            self.want_what_is_doubted();
        }
        is_behind
    }

    /// Has the cache catch up with the server as of `time`. It stays in use meanwhile, unless it is not synced, as
    /// nobody waits for such a watch.
    pub fn want(&self, time: Instant) {
        match self.status().is_synced() {
            true => self.ask(|freshness| freshness.wanted = freshness.wanted.max(Some(time))),
            false => self.doubt(None),
        }
    }

    fn ask(&self, change: impl FnOnce(&mut Freshness)) {
        if !self.triggers_only {
            change(&mut self.progress.lock().freshness);
            self.asked.notify_one();
        }
    }

    pub fn caught_up(&self, as_of: Instant) {
        let mut progress = self.progress.lock();
        let freshness = &mut progress.freshness;
        freshness.as_of = freshness.as_of.max(Some(as_of));
        freshness.owed = freshness.owed.filter(|_| freshness.is_behind());
        drop(progress);
        self.changes.freshness.send_replace(());
        self.changes.resource_version.send_replace(());
    }

    /// Whether nothing suggests that the cache is behind.
    pub fn is_current(&self) -> bool {
        !self.must_catch_up() && self.status().is_synced()
    }

    /// The error that strict reads return while the watch is failing.
    pub fn outdated(&self) -> Option<CacheError> {
        let progress = self.progress.lock();
        let is_behind = progress.is_listed && progress.freshness.is_behind();
        let cause = progress.status.error().filter(|_| is_behind)?.clone();
        Some(CacheError::Behind { what: self.what.clone(), cause })
    }
}

impl Scopes {
    /// Whether a watch that works has yet to catch up with `time`.
    pub fn is_catching_up(&self, time: Instant) -> bool {
        self.any(|progress| progress.status.is_synced() && !progress.freshness.has_reached(time))
    }

    /// Whether a watch that works counts as behind. Each that does now catches up.
    pub fn must_catch_up(&self) -> bool {
        self.any(|progress| progress.freshness.is_behind())
            && self.all().iter().filter(|scope| scope.must_catch_up()).count() > 0
    }

    /// Whether it has watches, and none of them works. One that fails only because its kind is gone is not behind.
    pub fn is_down(&self) -> bool {
        self.any(|_| true)
            && !self.any(|progress| {
                progress.status.is_synced()
                    || (progress.is_listed && !progress.freshness.is_behind())
            })
    }

    /// Waits until `is_unfit` is false, or the informer stops.
    pub async fn wait_while(&self, is_unfit: impl Fn(&Self) -> bool) {
        let mut changes = self.changes.freshness.subscribe();
        let wait = async { while is_unfit(self) && changes.changed().await.is_ok() {} };
        self.stop.run_until_cancelled(wait).await;
    }
}
