//! The deadline for a response to begin.

use std::{pin::pin, time::Duration};

use hyper_util::client::legacy::connect::capture_connection;
use tokio::time::{Instant, timeout as within};

use super::{Layer, from_fn};
use crate::{
    ApiError,
    service::{SentAt, StrictTimeout},
};

/// Just past the API server's own limit.
pub(crate) const SLOWEST_RESPONSE: Duration = Duration::from_secs(65);

/// A request extension: how long to wait on a connection that is not pinged, in place of the default.
#[derive(Clone, Copy)]
pub(crate) struct ResponseTimeout(pub Duration);

/// If HTTP/2 connections are `pinged`, a dead one fails by itself, so a request on one waits for a slow server.
pub(crate) fn timeout(default: Duration, pinged: bool) -> Layer {
    from_fn(move |mut request, next| async move {
        if let Some(&StrictTimeout(limit)) = request.extensions().get() {
            let (sent_at, sending) = (SentAt(Instant::now()), within(limit, next.send(request)));
            let mut response = sending.await.map_err(|_| ApiError::timed_out(limit))??;
            response.extensions_mut().insert(sent_at);
            return Ok(response);
        }
        let limit = request.extensions().get().map_or(default, |&ResponseTimeout(limit)| limit);
        let connection = capture_connection(&mut request);
        let mut sending = pin!(next.send(request));
        if let Ok(response) = within(limit, &mut sending).await {
            return response;
        }
        let is_http2 =
            connection.connection_metadata().as_ref().is_some_and(|c| c.is_negotiated_h2());
        let longer = if pinged && is_http2 { SLOWEST_RESPONSE.max(limit) } else { limit };
        within(longer - limit, sending).await.map_err(|_| ApiError::timed_out(longer))?
    })
}
