//! One list: streamed if the server serves that, and else in pages.

use tokio::time::Instant;
use watchkeep_client::{ApiError, Item, Key, ListOptions, Listed};

use super::{
    rollback::Position,
    state::Reflector,
    streaming::Streaming,
    target::Sink,
    timing::{Opened, Timing},
};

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
        self.streaming.paged(outcome.is_err());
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
