//! List, then watch, for ever.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use crate::{
    ApiError, Status, backoff::Backoff, decode::Raw, hub::Hub, list::Lister, scope::Scope,
    split::Lines, wire::Reply,
};

/// A watch that ends sooner, having said nothing, did not work.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// In seconds.
const LONGEST_WATCH: u64 = 600;

pub(crate) struct Reflector {
    hub: Arc<Hub>,
    scope: Arc<Scope>,
    backoff: Backoff,
    /// Whether the last reply came over a pinged connection, on which a watch may safely be long.
    pinged: bool,
    /// Whether the current watch has delivered anything.
    heard: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    List,
    Watch,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    #[serde(rename = "type")]
    verb: Verb,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Verb {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Reflector {
    pub fn new(hub: Arc<Hub>, scope: Arc<Scope>) -> Self {
        let backoff = Backoff::new(hub.wire.options.watch_max_delay);
        Self { hub, scope, backoff, pinged: false, heard: false }
    }

    pub async fn run(mut self) {
        let scope = self.scope.clone();
        let cluster = self.hub.wire.options.cluster_name.clone();
        let what = self.hub.describe(&scope);
        let span = tracing::warn_span!(parent: None, "informer", cluster, what);
        let forever = async {
            let mut step = Step::List;
            loop {
                step = self.advance(step).await;
            }
        };
        scope.stop.run_until_cancelled(forever.instrument(span)).await;
    }

    /// Takes one step, and any wait after it. A request to relist cuts short all but a list.
    async fn advance(&mut self, step: Step) -> Step {
        let scope = self.scope.clone();
        let outcome = match step {
            Step::List => self.list().await,
            Step::Watch => tokio::select! {
                biased;
                () = scope.relist.notified() => return Step::List,
                outcome = self.watch() => outcome,
            },
        };
        let Err(error) = outcome else { return Step::Watch };

        // Only the server can say that our version is no good; a broken connection cannot.
        let busy = error.code() == Some(429) || error.retry_after().is_some();
        let resumable = error.is_connection() || (busy && error.code() != Some(504));
        let next = if resumable { step } else { Step::List };
        if error.code() == Some(410) {
            tracing::info!("the watched version expired; listing again");
        } else {
            let verb = if step == Step::List { "list" } else { "watch" };
            tracing::warn!(error = error.to_string(), "failed to {verb}");
            self.hub.set_status(&scope, Status::Failing(error.clone()));
        }
        if error.is_silence() {
            return next;
        }
        let asked = error.retry_after().unwrap_or_default();
        let rest = self.backoff.next().saturating_sub(asked);
        sleep(asked).await;
        tokio::select! {
            () = scope.relist.notified() => Step::List,
            () = sleep(rest) => next,
        }
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let Self { hub, scope, .. } = &*self;
        let namespace = scope.namespace.as_deref();
        let (kind, query) = (&hub.subject.kind, &hub.subject.query);
        let mut take = |raw: &Raw| hub.stage(raw);
        // Nobody waits for a relist, whose memory comes on top of the cache's.
        let eager = !scope.is_listed();
        let listed =
            Lister { wire: &hub.wire, kind, query, namespace, eager }.list(&mut take).await?;
        if scope.is_listed() {
            hub.counters.relists.inc();
        }
        tracing::debug!(objects = listed.items.len(), "listed");
        hub.replace(scope, listed.items).await;
        self.reached(&listed.resource_version);
        self.pinged = listed.pinged;
        Ok(())
    }

    /// Runs one watch to its end. `Ok` means that the next can follow at once.
    async fn watch(&mut self) -> Result<(), ApiError> {
        let (seconds, grace) = self.duration();
        let started = Instant::now();
        let deadline = started + Duration::from_secs(seconds) + grace;

        let Self { hub, scope, .. } = &*self;
        let mut parameters = hub.subject.query.parameters();
        parameters.extend([
            ("watch", "true".to_owned()),
            ("allowWatchBookmarks", "true".to_owned()),
            ("resourceVersion", scope.progress.lock().resource_version.clone()),
            ("timeoutSeconds", seconds.to_string()),
        ]);
        let url = hub.subject.kind.url(scope.namespace.as_deref(), &[], &parameters)?;
        let reply = hub.wire.get(&url, &hub.subject.kind, false, !self.pinged).await?;
        scope.progress.lock().last_contact = Instant::now();
        hub.set_status(scope, Status::Synced);
        let expected_pings = std::mem::replace(&mut self.pinged, reply.is_pinged());
        if expected_pings && !self.pinged {
            return Ok(());
        }

        self.heard = false;
        let outcome = timeout_at(deadline, self.follow(reply)).await.unwrap_or(Ok(()));
        self.hub.counters.watch_restarts.inc();
        let worked = self.heard || started.elapsed() >= SHORTEST_WATCH;
        match outcome {
            Ok(()) if !worked => Err(ApiError::bad_reply("the watch ended as soon as it began")),
            Err(error) if worked && error.is_connection() => {
                tracing::debug!(error = error.to_string(), "the watch broke; resuming");
                Ok(())
            }
            other => other,
        }
    }

    /// How many seconds of watch to ask for, and how much longer to wait for the server to end it.
    /// Without pings, that end is the only sign of life, so it must come within the silence timeout.
    fn duration(&self) -> (u64, Duration) {
        if self.pinged {
            return (fastrand::u64(LONGEST_WATCH / 2..LONGEST_WATCH), Duration::from_secs(5));
        }
        let silence = self.hub.wire.options.silence_timeout.min(Duration::from_secs(LONGEST_WATCH));
        let longest = self.hub.wire.options.patience().as_secs().clamp(1, LONGEST_WATCH);
        (fastrand::u64((longest * 3 / 4).max(1)..=longest), silence.mul_f64(0.16))
    }

    async fn follow(&mut self, mut reply: Reply) -> Result<(), ApiError> {
        let mut lines = Lines::new(self.hub.wire.options.max_object_size);
        while let Some(chunk) = reply.chunk_whenever().await? {
            lines.feed(&chunk, &mut |line| self.apply(line))?;
        }
        lines.finish()
    }

    fn apply(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let Self { hub, scope, .. } = &*self;
        let malformed = |_| ApiError::bad_reply("a line of the watch is not a watch event");
        let WatchEvent { verb, object } = serde_json::from_slice(line).map_err(malformed)?;
        if verb == Verb::Error {
            let status = serde_json::from_str(object.get()).map_err(malformed)?;
            return Err(ApiError::refused(status, None, hub.subject.kind.is_sensitive()));
        }
        let raw = Raw::read(object.get().as_bytes())?;
        if raw.kind.as_ref().is_some_and(|kind| kind != hub.subject.kind.served_as()) {
            tracing::warn!(kind = ?raw.kind, "skipped a watch event of another kind");
            return Ok(());
        }
        match verb {
            Verb::Added | Verb::Modified => hub.put(scope, raw.named()?),
            Verb::Deleted => hub.remove(scope, raw.named()?),
            Verb::Bookmark | Verb::Error => {}
        }
        // A watch from no version would replay the objects and miss the deletes.
        if !raw.meta.resource_version.is_empty() {
            self.reached(&raw.meta.resource_version);
        }
        self.heard = true;
        Ok(())
    }

    fn reached(&self, resource_version: &str) {
        let mut progress = self.scope.progress.lock();
        resource_version.clone_into(&mut progress.resource_version);
        progress.last_contact = Instant::now();
        drop(progress);
        self.hub.advanced.send_replace(());
    }
}
