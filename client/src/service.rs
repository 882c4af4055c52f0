//! The types that the layers and the transport have in common.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;

use crate::ApiError;

/// A request to the API server. Its URI is a path and a query.
pub type Request = http::Request<kube::client::Body>;
/// A response whose body is still to be read.
pub type Response = http::Response<UnsyncBoxBody<Bytes, ApiError>>;
/// The transport, with any layers on top of it.
pub type Service = BoxCloneSyncService<Request, Response, ApiError>;

/// A response extension: this connection is pinged, so it will fail if it goes silent. It also has enough
/// flow-control window for all its streams, so an unread reply holds up no other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pinged;

/// A request extension: how long to wait for the response to begin, on any connection. The wait for the request limit
/// is no part of it.
#[derive(Clone, Copy)]
pub(crate) struct StrictTimeout(pub Duration);

/// A response extension, if the request had a [`StrictTimeout`]: when that began.
#[derive(Clone, Copy)]
pub(crate) struct SentAt(pub Instant);

pub(crate) fn is_watch(uri: &http::Uri) -> bool {
    has_parameter(uri, "watch=true") || has_parameter(uri, "watch=1")
}

/// `wanted` is a name, `=` and a value.
pub(crate) fn has_parameter(uri: &http::Uri, wanted: &str) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|parameter| parameter == wanted))
}
