//! What a reflector remembers from one list or watch to the next.

use std::sync::Arc;

use watchkeep_client::ApiError;

use super::{
    backoff::Backoff, catch_up::Goal, rollback::Position, streaming::Streaming, target::Target,
    timing::Opened,
};
use crate::diagnostics::{Counters, Scope, Status};

/// So many watches in a row that did not work, or events of another kind, are a failure.
pub(super) const MOST_MISSES: u32 = 3;

pub(crate) struct Reflector<S> {
    pub(super) target: Arc<Target>,
    pub(super) sink: S,
    pub(super) scope: Arc<Scope>,
    pub(super) counters: Arc<Counters>,
    pub(super) backoff: Backoff,
    pub(super) streaming: Streaming,
    /// The watch that brought the last list, until it is followed.
    pub(super) streamed: Option<Opened>,
    /// Whether the last reply came over a pinged connection, on which a watch may safely be long.
    pub(super) pinged: bool,
    pub(super) position: Position,
    /// The position at which a watch broke, until the server is known not to be behind it.
    pub(super) unconfirmed: Option<Position>,
    /// Set if the next watch is a short one, to catch up.
    pub(super) goal: Option<Goal>,
    /// Watches in a row that did not get the cache to catch up.
    pub(super) rounds: u32,
    /// Whether cached versions may since have been used for other content.
    pub(super) rolled_back: bool,
    /// What the server's list called the objects, which a hand-written type may have got wrong.
    pub(super) listed_kind: Option<String>,
    /// Whether the last list timed out, perhaps only because the server is slow.
    pub(super) list_timed_out: bool,
    /// Watches in a row that did not work.
    pub(super) misses: u32,
    /// Watches in a row that ended within `SHORTEST_WATCH`.
    pub(super) short_watches: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    List,
    Watch,
}

impl<S> Reflector<S> {
    pub fn new(target: Target, sink: S, scope: Arc<Scope>, counters: Arc<Counters>) -> Self {
        Self {
            backoff: Backoff::new(target.max_delay),
            target: Arc::new(target),
            sink,
            counters,
            scope,
            streaming: Streaming::default(),
            streamed: None,
            pinged: false,
            position: Position::default(),
            unconfirmed: None,
            goal: None,
            rounds: 0,
            rolled_back: false,
            listed_kind: None,
            list_timed_out: false,
            misses: 0,
            short_watches: 0,
        }
    }

    pub(super) fn reached(&mut self, resource_version: &str) {
        self.position.version = resource_version.parse().ok();
        self.scope.reached(resource_version);
    }

    pub(super) fn fail(&self, error: ApiError) {
        self.scope.doubt(None);
        self.scope.set_status(Status::Failing(error));
    }
}

/// A reflector whose runtime shuts down must not leave its informer looking healthy.
impl<S> Drop for Reflector<S> {
    fn drop(&mut self) {
        if !self.scope.stop.is_cancelled() {
            self.fail(ApiError::not_sent("the tokio runtime of this informer has shut down"));
        }
    }
}
