//! Proves that a cache holds all that the server had at some time, without listing it again.
//!
//! A list of one object gives the server's version. A cache that reaches it has caught up. That of a quiet kind never
//! does, as all kinds share the versions. So a new watch is asked for, which the server ends after a second: if it ends
//! on time and has gone quiet, the server had nothing more to send.

use std::time::Duration;

use tokio::time::Instant;
use watchkeep_client::ApiError;

use super::{
    rollback::{Position, Server},
    target::Target,
};
use crate::diagnostics::Scope;

/// The end of a short watch must be this quiet, or the server may have ended it in the middle of a backlog. It is also
/// the time that a change is given to get from etcd to us.
const QUIET: Duration = Duration::from_millis(500);

pub(super) enum WatchEnd {
    /// The server closed it, or the connection or a reply failed.
    Closed(Result<(), ApiError>),
    /// The server let it run past the time that was asked for.
    Overdue,
    RolledBack,
    /// We ended it, for a short watch with this goal, or for a long one.
    Replaced(Option<Goal>),
}

/// The server's version at one time.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    asked_at: Instant,
    version: Option<u64>,
}

impl Goal {
    /// Tells the scope too, if it is.
    pub fn is_met(self, scope: &Scope) -> bool {
        let is_met = self.version.is_some() && scope.version() >= self.version;
        if is_met {
            scope.caught_up(self.asked_at);
        }
        is_met
    }

    async fn met(self, scope: &Scope) {
        let mut advanced = scope.changes.resource_version.subscribe();
        while !self.is_met(scope) && advanced.changed().await.is_ok() {}
    }
}

/// Takes the proof of a short watch that the server has ended on time. Returns whether it was one.
pub(super) fn ended_on_time(scope: &Scope, was_empty: bool, planned_end: Instant) -> bool {
    let (version, progress) = (scope.version(), scope.progress.lock());
    let is_proof = (was_empty || progress.last_contact.elapsed() >= QUIET)
        && progress.freshness.owed() <= version;
    drop(progress);
    if is_proof {
        scope.caught_up(planned_end - QUIET);
    }
    is_proof
}

/// Runs beside a watch, and ends when another must take its place.
///
/// `goal` is that of a short watch. `unconfirmed` is where an earlier watch broke, and is cleared once the server is
/// known not to be behind that.
pub(super) async fn check(
    target: &Target,
    scope: &Scope,
    goal: Option<Goal>,
    position: &Position,
    unconfirmed: &mut Option<Position>,
) -> WatchEnd {
    if let Some(goal) = goal {
        goal.met(scope).await;
        return WatchEnd::Replaced(None);
    }
    let is_wanted = || scope.progress.lock().freshness.wanted().is_some();
    loop {
        while unconfirmed.is_none() && !is_wanted() {
            scope.asked.notified().await;
        }
        let (asked_at, was_failing) = (Instant::now(), scope.outdated().is_some());
        let goal = match unconfirmed.as_ref().unwrap_or(position).ask(target).await {
            Ok(Server::At(version)) => Goal { asked_at, version },
            Ok(Server::RolledBack) => return WatchEnd::RolledBack,
            Err(error) => return WatchEnd::Closed(Err(error)),
        };
        *unconfirmed = None;
        // This watch may be stuck, so it is not waited for. A status recovers only when a watch opens.
        if is_wanted() && (!goal.is_met(scope) || was_failing) {
            return WatchEnd::Replaced(Some(goal));
        }
    }
}
