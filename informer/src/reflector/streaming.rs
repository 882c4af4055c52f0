//! Decides whether a list is streamed or paged.

use watchkeep_client::ApiError;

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
    pub fn is_worth_trying(&self) -> bool {
        self.failures < MOST_FAILURES && !self.pages_failed
    }

    /// Whether to wait and stream again after this error, rather than turn to pages.
    pub fn should_retry(&mut self, error: &ApiError) -> bool {
        let is_busy = error.code() == Some(429) || error.retry_after().is_some();
        self.busy = self.busy.saturating_add(is_busy.into());
        is_busy && self.busy < TRIES_WHEN_BUSY
    }

    /// Notes that pages worked just after a stream failed like this.
    pub fn fell_back(&mut self, error: &ApiError) {
        let may_pass = error.is_connection_failure()
            || matches!(error.code(), Some(401 | 403 | 404 | 410 | 429 | 502..=504));
        self.failures = if may_pass { self.failures + 1 } else { MOST_FAILURES };
    }

    pub fn paged(&mut self, has_failed: bool) {
        (self.pages_failed, self.busy) = (has_failed, 0);
    }
}
