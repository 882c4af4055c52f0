//! Requests whose replies are read as bytes, within bounds of time and size.
//!
//! `kube`'s own reading logs bodies that it cannot decode, Secrets included, so it is never used.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header};
use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use tokio::time::timeout;

use crate::{ApiError, Options, kind::Kind};

const LARGEST_ERROR: usize = 1 << 20;

/// A response extension: this connection is pinged, so it will fail if it goes silent. Its window also has
/// room for every stream's, so an unread reply holds up no other.
#[derive(Clone, Copy, Debug)]
pub struct Pinged;

/// Waits for the client's request limit.
pub type Throttle = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// Whether a request opens a watch.
pub fn is_watch(uri: &http::Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|p| matches!(p, "watch=true" | "watch=1")))
}

/// The way to one cluster.
#[derive(Clone)]
pub(crate) struct Wire {
    pub client: kube::Client,
    pub options: Options,
    pub throttle: Option<Throttle>,
}

impl Wire {
    /// `fresh` keeps the connection out of the pool afterwards, where it could go silent unnoticed.
    pub async fn get(
        &self,
        url: &str,
        kind: &Kind,
        list: bool,
        fresh: bool,
    ) -> Result<Reply, ApiError> {
        let mut request = Request::get(url).header(header::ACCEPT, kind.accept(list));
        if !list {
            request = request.header(header::ACCEPT_ENCODING, "identity");
        }
        if fresh {
            request = request.header(header::CONNECTION, "close");
        }
        let request = request.body(Body::empty()).map_err(|e| ApiError::not_sent(e.to_string()))?;
        if let Some(throttle) = self.throttle.as_ref().filter(|_| list) {
            throttle().await;
        }
        let patience = self.options.patience();
        let response = timeout(patience, self.client.send(request)).await;
        let response = response.map_err(|_| ApiError::silent(patience))??;
        Reply::check(response, patience, kind.is_sensitive()).await
    }
}

/// A successful response, with its body still to be read.
pub struct Reply {
    response: Response<Body>,
    patience: Duration,
}

impl Reply {
    /// Turns an error response into an error. No read will wait longer than `patience`.
    pub async fn check(
        response: Response<Body>,
        patience: Duration,
        sensitive: bool,
    ) -> Result<Self, ApiError> {
        let code = response.status();
        if code.is_success() {
            return Ok(Self { response, patience });
        }
        let headers = response.headers();
        let text = |name| headers.get(name).map(HeaderValue::to_str)?.ok();
        let retry_after = text(header::RETRY_AFTER).and_then(|seconds| seconds.trim().parse().ok());
        let retry_after = retry_after.map(Duration::from_secs);
        let content_type = text(header::CONTENT_TYPE).unwrap_or("no content type").to_owned();
        let body = Self { response, patience }.bytes(LARGEST_ERROR).await.unwrap_or_default();
        Err(match serde_json::from_slice::<Status>(&body) {
            Ok(status) if status.code != 0 => ApiError::refused(status, retry_after, sensitive),
            _ => ApiError::bare(code.as_u16(), &content_type, retry_after),
        })
    }

    /// The whole body, if it is no longer than `limit`.
    pub async fn bytes(mut self, limit: usize) -> Result<Vec<u8>, ApiError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(too_large(limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    pub(crate) fn is_pinged(&self) -> bool {
        self.response.extensions().get::<Pinged>().is_some()
    }

    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let patience = self.patience;
        timeout(patience, self.chunk_whenever()).await.map_err(|_| ApiError::silent(patience))?
    }

    /// For a watch, which may rightly be quiet: the caller owns the deadline.
    pub(crate) async fn chunk_whenever(&mut self) -> Result<Option<Bytes>, ApiError> {
        tokio::task::consume_budget().await;
        while let Some(frame) = self.response.body_mut().frame().await {
            if let Ok(data) = frame?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.response.status()).finish_non_exhaustive()
    }
}

pub(crate) fn too_large(limit: usize) -> ApiError {
    ApiError::bad_reply(format!("an object is larger than the limit of {limit} bytes"))
}
