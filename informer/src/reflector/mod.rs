//! List, then watch, for ever.

mod backoff;
mod catch_up;
mod list;
mod rollback;
mod watch;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::join};
use tokio::time::{Instant, sleep};
use tracing::Instrument;
use watchkeep_client::{ApiError, Client, Collection, Encoding, Item, Key, Kind, Query};

use self::{backoff::Backoff, catch_up::Goal, list::Streaming, rollback::Position, watch::Opened};
use crate::diagnostics::{Counters, Scope, Status, ignore_panic};

/// So many watches in a row that did not work, or events of another kind, are a failure.
const MOST_MISSES: u32 = 3;

/// What a reflector keeps equal to the server.
pub(crate) trait Sink: Send + Sync {
    /// A listed object that waits for the last page.
    type Staged: Send;

    /// With `reuse`, an object that is already held at this version need not be decoded.
    fn stage(&self, item: &Item, reuse: bool) -> (Key, Self::Staged);

    fn replace(&self, listed: Vec<(Key, Self::Staged)>) -> impl Future<Output = ()> + Send;

    fn put(&self, item: &Item);

    fn remove(&self, item: &Item);

    fn is_empty(&self) -> bool;
}

/// What to list and watch, and where.
#[derive(Clone)]
pub(crate) struct Target {
    pub client: Client,
    pub cluster: String,
    pub kind: Kind,
    pub query: Query,
    pub encoding: Encoding,
    pub streaming_lists: bool,
    pub max_delay: Duration,
}

impl Target {
    fn objects(&self) -> Collection<'_> {
        Collection { kind: &self.kind, query: &self.query, encoding: self.encoding }
    }
}

pub(crate) struct Reflector<S> {
    target: Arc<Target>,
    sink: S,
    scope: Arc<Scope>,
    counters: Arc<Counters>,
    backoff: Backoff,
    streaming: Streaming,
    /// The watch that brought the last list, until it is followed.
    streamed: Option<Opened>,
    /// Whether the last reply came over a pinged connection, on which a watch may safely be long.
    pinged: bool,
    position: Position,
    /// The position at which a watch broke, until the server is known not to be behind it.
    unconfirmed: Option<Position>,
    /// Set if the next watch is a short one, to catch up.
    goal: Option<Goal>,
    /// Watches in a row that did not get the cache to catch up.
    rounds: u32,
    /// Whether cached versions may since have been used for other content.
    rolled_back: bool,
    /// What the server's list called the objects, which a hand-written type may have got wrong.
    listed_kind: Option<String>,
    /// Whether the last list timed out, perhaps only because the server is slow.
    list_timed_out: bool,
    /// Watches in a row that did not work.
    misses: u32,
    /// Watches in a row that ended within `SHORTEST_WATCH`.
    short_watches: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    List,
    Watch,
}

impl<S: Sink> Reflector<S> {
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

    pub async fn run(mut self) {
        let scope = self.scope.clone();
        let (cluster, what) = (&self.target.cluster, &scope.what);
        let span = tracing::warn_span!(parent: None, "informer", cluster, what);
        let forever = async {
            let mut step = Step::List;
            loop {
                step = match AssertUnwindSafe(self.advance(step)).catch_unwind().await {
                    Ok(next) => next,
                    Err(_) => self.restart().await,
                };
            }
        };
        scope.stop.run_until_cancelled(forever.instrument(span)).await;
    }

    async fn restart(&mut self) -> Step {
        self.counters.panics.inc();
        self.fail(ApiError::not_sent("the reflector panicked, and will list again"));
        ignore_panic(|| tracing::error!("the reflector panicked, and will list again"));
        // The panic may have left an object half stored.
        self.rolled_back = true;
        sleep(self.backoff.next()).await;
        Step::List
    }

    /// Takes one step, and any wait after it. A request to relist cuts short all but a list.
    async fn advance(&mut self, step: Step) -> Step {
        let scope = self.scope.clone();
        let outcome = match step {
            Step::List => {
                // No watch is open meanwhile.
                scope.doubt(None);
                (self.goal, self.rounds) = (None, 0);
                let began = Instant::now();
                self.list().await.map(|()| scope.caught_up(began)).map(|()| Step::Watch)
            }
            Step::Watch => tokio::select! {
                biased;
                () = scope.relist.notified() => return Step::List,
                outcome = self.watch() => outcome,
            },
        };
        let error = match outcome {
            Ok(next) => return next,
            Err(error) => error,
        };

        // Only the server can say that our version is no good; a broken connection cannot.
        let busy = error.code() == Some(429) || error.retry_after().is_some();
        let resumable = error.is_connection_failure() || (busy && error.code() != Some(504));
        let next = if resumable { step } else { Step::List };
        // A version expires now and then. It is a failure only if no list or watch gets past that.
        if error.code() == Some(410) && step == Step::Watch && self.misses < MOST_MISSES {
            tracing::info!("the watched version expired; listing again");
        } else {
            self.fail(error.clone());
            let verb = if step == Step::List { "list" } else { "watch" };
            tracing::warn!(error = error.to_string(), "failed to {verb}");
            if error.code() == Some(404) {
                self.check_whether_the_kind_is_gone().await;
            }
        }
        // A watch that timed out costs the server nothing, and must be replaced within the silence timeout.
        if error.is_timeout() && step == Step::Watch {
            return next;
        }
        let asked = error.retry_after().unwrap_or_default();
        let is_outage = error.code().is_none_or(|code| code == 401 || code >= 500);
        let successes = is_outage.then(|| self.target.client.successes());
        tokio::select! {
            () = sleep(asked).then(|()| scope.relist.notified()) => Step::List,
            _ = join(sleep(asked), self.backoff.wait(successes)) => next,
        }
    }

    /// Deleting a CRD deletes its objects. A cache that has seen them all go lacks nothing, and need hold no sync back.
    async fn check_whether_the_kind_is_gone(&mut self) {
        let (Target { client, kind, .. }, asked) = (&*self.target, Instant::now());
        if self.scope.unlisted().is_none()
            && self.sink.is_empty()
            && client.serves(kind, None).await.is_ok_and(|serves| !serves)
        {
            self.scope.caught_up(asked);
        }
    }

    fn reached(&mut self, resource_version: &str) {
        self.position.version = resource_version.parse().ok();
        self.scope.reached(resource_version);
    }
}

impl<S> Reflector<S> {
    fn fail(&self, error: ApiError) {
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

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use parking_lot::Mutex;

    use super::*;
    use crate::diagnostics::Scopes;

    impl Sink for &Mutex<Vec<String>> {
        type Staged = ();
        fn stage(&self, item: &Item, _: bool) -> (Key, ()) {
            (item.key(), ())
        }
        async fn replace(&self, listed: Vec<(Key, ())>) {
            self.lock().push(format!("{listed:?}"));
        }
        fn put(&self, item: &Item) {
            self.lock().push(format!("+{}", item.key()));
        }
        fn remove(&self, item: &Item) {
            self.lock().push(format!("-{}", item.key()));
        }
        fn is_empty(&self) -> bool {
            self.lock().is_empty()
        }
    }

    #[tokio::test]
    async fn a_list_and_then_a_watch_reach_the_sink() {
        let serve = |request: http::Request<_>| async move {
            let body = match request.uri().query().is_some_and(|query| query.contains("watch")) {
                true => "{\"type\":\"DELETED\",\"object\":{\"metadata\":{\"name\":\"a\"}}}\n",
                false => r#"{"items":[{"metadata":{"name":"a"}}]}"#,
            };
            http::Response::builder().body(body.to_owned())
        };
        let client = kube::Client::new(tower::service_fn(serve), "");
        let (client, kind) =
            (Client::builder(Default::default()).wrap(client), Kind::of::<Pod>(&()));
        let (scope, heard) = (Scopes::default().add(&kind, None).unwrap(), Mutex::default());
        let counters = Arc::new(Counters::new(None, "", &kind));
        let ((cluster, query, streaming_lists, max_delay), encoding) =
            (Default::default(), Encoding::Json);
        let target = Target { client, cluster, kind, query, encoding, streaming_lists, max_delay };
        let mut reflector = Reflector::new(target, &heard, scope, counters);
        let next = reflector.advance(Step::List).await;
        reflector.advance(next).await;
        assert_eq!(*heard.lock(), [r#"[("a", ())]"#, "-a"]);
    }
}
