//! List, then watch, for ever.

mod backoff;
mod catch_up;
mod list;
mod rollback;
mod state;
mod streaming;
mod target;
mod timing;
mod watch;

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, future::join};
use tokio::time::{Instant, sleep};
use tracing::Instrument;
use watchkeep_client::{ApiError, Kind};

use self::state::{MOST_MISSES, Step};
pub(crate) use self::{
    state::Reflector,
    target::{Sink, Target},
};
use crate::diagnostics::ignore_panic;

impl<S: Sink> Reflector<S> {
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
            let was_absent = scope.is_absent(&scope.status());
            self.fail(error.clone());
            let verb = if step == Step::List { "list" } else { "watch" };
            if !scope.is_absent(&scope.status()) {
                tracing::warn!(error = error.to_string(), "failed to {verb}");
            } else if !was_absent {
                tracing::info!("this optional kind is not served; waiting for it");
            }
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
        let Target { client, kind: Kind { resource, .. }, .. } = &*self.target;
        // Boxed, so that the task of every watch does not carry its state.
        let served =
            Box::pin(client.until_served(&resource.group, Some(&resource.version), &resource.kind));
        tokio::select! {
            () = served, if scope.is_absent(&scope.status()) => Step::List,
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
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::Pod;
    use parking_lot::Mutex;
    use watchkeep_client::{Client, Encoding, Item, Key};

    use super::*;
    use crate::diagnostics::{Counters, Scopes};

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
