//! One list: streamed if the server serves that, and else in pages.

use tokio::time::Instant;
use watchkeep_client::{ApiError, Item, Key, ListOptions, Listed};

use super::{
    Reflector, Sink,
    rollback::Position,
    watch::{Opened, Timing},
};

/// Streams that failed in a row, although pages worked, after which only pages are used.
const MOST_FAILURES: u8 = 2;
/// How often a stream is tried on a busy server, which would pay more for pages.
const TRIES_WHEN_BUSY: u8 = 3;

/// What has been learnt about streaming lists of this kind.
#[derive(Default)]
pub(super) struct Streaming {
    failures: u8,
    busy: u8,
    /// Whether pages have failed too, so that a second request would only double the load.
    pages_failed: bool,
}

impl Streaming {
    fn is_worth_trying(&self) -> bool {
        self.failures < MOST_FAILURES && !self.pages_failed
    }

    /// Whether to wait and stream again after this error, rather than turn to pages.
    fn should_retry(&mut self, error: &ApiError) -> bool {
        let is_busy = error.code() == Some(429) || error.retry_after().is_some();
        self.busy = self.busy.saturating_add(is_busy.into());
        is_busy && self.busy < TRIES_WHEN_BUSY
    }

    /// Notes that pages worked just after a stream failed like this.
    fn fell_back(&mut self, error: &ApiError) {
        let may_pass = error.is_connection_failure()
            || matches!(error.code(), Some(401 | 403 | 404 | 410 | 429 | 502..=504));
        self.failures = if may_pass { self.failures + 1 } else { MOST_FAILURES };
    }
}

impl<S: Sink> Reflector<S> {
    pub(super) async fn list(&mut self) -> Result<(), ApiError> {
        self.streamed = None;
        let mut stream_error = None;
        if self.target.streaming_lists && self.streaming.is_worth_trying() {
            match self.stream().await {
                Err(error) if !self.streaming.should_retry(&error) => stream_error = Some(error),
                outcome => return outcome,
            }
        }
        let outcome = self.pages().await;
        (self.streaming.pages_failed, self.streaming.busy) = (outcome.is_err(), 0);
        if let (Ok(()), Some(error)) = (&outcome, stream_error) {
            self.streaming.fell_back(&error);
            tracing::info!(cause = error.to_string(), "listed in pages, as a stream did not work");
        }
        outcome
    }

    async fn stream(&mut self) -> Result<(), ApiError> {
        let (planned, asked) = (Timing::pinged().planned, Instant::now());
        let mut position = Position::default();
        let mut take = stager(&self.sink, !self.rolled_back, &mut position);
        let streamed = self.target.client.stream_list(self.target.objects(), planned, &mut take);
        let (listed, watch) = streamed.await?;
        drop(take);
        // The server's clock did not run while the request waited for the request limit.
        let mut timing = Timing::pinged();
        timing.planned = (planned + listed.throttled).saturating_sub(asked.elapsed());
        // Without pings, a watch has to be short.
        self.streamed = listed.pinged.then_some(Opened { watch, timing });
        self.streaming = Streaming::default();
        self.replace(listed, position, true).await;
        Ok(())
    }

    async fn pages(&mut self) -> Result<(), ApiError> {
        let (mut options, mut position) = (ListOptions::default(), Position::default());
        // Only a first list reads ahead: nobody waits for a relist, whose memory comes on top of the cache's.
        options.read_ahead = !self.scope.progress.lock().is_listed;
        options.expect_slow_server = self.list_timed_out;
        let mut take = stager(&self.sink, !self.rolled_back, &mut position);
        let listed = self.target.client.list(self.target.objects(), options, &mut take).await;
        drop(take);
        self.list_timed_out = listed.as_ref().is_err_and(ApiError::is_timeout);
        self.replace(listed?, position, false).await;
        Ok(())
    }

    async fn replace(&mut self, listed: Listed<S::Staged>, position: Position, streamed: bool) {
        let (objects, format) = (listed.items.len(), listed.encoding.name());
        tracing::debug!(objects, format, streamed, "listed");
        {
            let mut progress = self.scope.progress.lock();
            self.counters.relists.inc_by(progress.is_listed.into());
            (progress.format, progress.streamed) = (Some(format), streamed);
        }
        self.sink.replace(listed.items).await;
        (self.position, self.unconfirmed, self.rolled_back) = (position, None, false);
        self.reached(&listed.resource_version);
        (self.pinged, self.listed_kind) = (listed.pinged, listed.item_kind);
    }
}

/// Stages each listed object, and notes how far the list gets.
fn stager<S: Sink>(
    sink: &S,
    reuse: bool,
    position: &mut Position,
) -> impl FnMut(&Item) -> Result<(Key, S::Staged), ApiError> {
    move |item| {
        position.saw(item.named()?);
        Ok(sink.stage(item, reuse))
    }
}
