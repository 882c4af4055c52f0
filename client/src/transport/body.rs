//! Gives a response's body the type that the layers expect.

use bytes::Bytes;
use http_body_util::BodyExt;
use tower::BoxError;

use crate::{ApiError, service::Response};

/// Boxes a response's body, which keeps `guard` alive until it has been read or dropped.
pub(super) fn holding<B>(response: http::Response<B>, guard: impl Send + 'static) -> Response
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let into_api_error = move |error: B::Error| {
        let _ = &guard;
        ApiError::transport(error)
    };
    response.map(|body| body.map_err(into_api_error).boxed_unsync())
}
