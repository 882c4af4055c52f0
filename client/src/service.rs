//! The types that the layers and the transport have in common.

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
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

pub(crate) fn is_watch(uri: &http::Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|p| matches!(p, "watch=true" | "watch=1")))
}
