//! Sends a request, and reads its reply as bytes, within bounds of time and size.
//!
//! `kube`'s own reading logs bodies that it cannot decode, Secrets included, so it is never used.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tower::{BoxError, ServiceExt};
use tower_http::decompression::Decompression;

use crate::{
    ApiError, Encoded, Encoding, Limits,
    error::Asked,
    format::too_large,
    service::{Pinged, Response, SentAt, Service},
};

const LARGEST_ERROR: usize = 1 << 20;
/// A body of which less than this arrives within the timeout for one read will never be complete.
const LEAST_PROGRESS: usize = 4096;

/// A response whose body is still to be read. No read waits longer than the response timeout.
pub(crate) struct Reply {
    pub asked: Asked,
    pub encoding: Encoding,
    response: Response,
    limits: Limits,
    /// The bytes and the time spent waiting since the body last made progress.
    since_progress: (usize, Duration),
}

impl Reply {
    /// `wanted` is the format that the request asked for.
    pub fn new(asked: Asked, wanted: Encoding, response: Response, limits: Limits) -> Self {
        let encoding = wanted.of_response(response.headers());
        Self { asked, encoding, response, limits, since_progress: Default::default() }
    }

    /// Sends a request, and turns an error response into an error.
    ///
    /// A gzip body is expanded a little at a time, so the limits on its content also bound the memory that it takes.
    pub async fn to(
        head: http::request::Builder,
        body: Vec<u8>,
        service: Service,
        limits: Limits,
    ) -> Result<Self, ApiError> {
        let request = head.body(Body::from(body));
        let mut request = request.map_err(|error| ApiError::not_sent(error.to_string()))?;
        // `Decompression` would ask for gzip, and a compressed watch could hold an event back until more follow.
        let identity = HeaderValue::from_static("identity");
        request.headers_mut().entry(header::ACCEPT_ENCODING).or_insert(identity);
        let asked = Asked { method: request.method().clone(), uri: request.uri().clone() };
        let wanted = request.extensions().get().copied().unwrap_or(Encoding::Json);
        let response = Decompression::new(service).oneshot(request).await?;
        let response = response.map(|body| body.map_err(body_error).boxed_unsync());
        let reply = Self::new(asked, wanted, response, limits);
        if reply.response.status().is_success() { Ok(reply) } else { Err(reply.refusal().await) }
    }

    async fn refusal(mut self) -> ApiError {
        let (code, headers) = (self.response.status(), self.response.headers());
        let text = |name| headers.get(name).map(HeaderValue::to_str)?.ok();
        let retry_after = text(header::RETRY_AFTER).and_then(|seconds| seconds.trim().parse().ok());
        let retry_after = retry_after.map(Duration::from_secs);
        let content_type = text(header::CONTENT_TYPE).unwrap_or("no content type").to_owned();
        let body = self.body_within(LARGEST_ERROR).await;
        match body.ok().and_then(|body| body.encoding.format().status(&body.bytes)) {
            Some(status) if status.code != 0 => {
                ApiError::refused(status, retry_after, Some(&self.asked))
            }
            _ => ApiError::without_status(code.as_u16(), &content_type, retry_after),
        }
    }

    /// The whole body, if it is no larger than an object may be.
    pub async fn body(&mut self) -> Result<Encoded<'static>, ApiError> {
        self.body_within(self.limits.max_object_size).await
    }

    pub async fn decode<T: DeserializeOwned>(mut self) -> Result<T, ApiError> {
        let value = self.body().await?.decode();
        value.map_err(|_| ApiError::bad_reply(format!("{} is malformed", self.asked.uri.path())))
    }

    pub async fn body_within(&mut self, limit: usize) -> Result<Encoded<'static>, ApiError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(too_large(limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Encoded { encoding: self.encoding, bytes: body.into() })
    }

    pub fn etag(&self) -> Option<HeaderValue> {
        self.response.headers().get(header::ETAG).cloned()
    }

    pub fn is_pinged(&self) -> bool {
        self.response.extensions().get::<Pinged>().is_some()
    }

    pub fn sent_at(&self) -> Option<Instant> {
        self.response.extensions().get().map(|&SentAt(instant)| instant)
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let (read_timeout, asked) = (self.limits.response_timeout(), Instant::now());
        let chunk = timeout(read_timeout, self.chunk_without_deadline()).await;
        let Some(chunk) = chunk.map_err(|_| ApiError::timed_out(read_timeout))?? else {
            return Ok(None);
        };
        let (bytes, waited) =
            (self.since_progress.0 + chunk.len(), self.since_progress.1 + asked.elapsed());
        self.since_progress =
            if bytes < LEAST_PROGRESS { (bytes, waited) } else { Default::default() };
        if self.since_progress.1 > read_timeout {
            return Err(ApiError::bad_reply(format!("only {bytes} bytes came in {waited:.0?}")));
        }
        Ok(Some(chunk))
    }

    /// A whole event is progress, however small it is.
    pub fn note_progress(&mut self) {
        self.since_progress = Default::default();
    }

    /// For a watch between events, which may rightly be quiet: the caller owns the deadline.
    pub async fn chunk_without_deadline(&mut self) -> Result<Option<Bytes>, ApiError> {
        tokio::task::consume_budget().await;
        while let Some(frame) = self.response.body_mut().frame().await.transpose()? {
            if let Ok(data) = frame.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }
}

fn body_error(error: BoxError) -> ApiError {
    let damaged = |_| ApiError::bad_reply("the body's gzip is damaged or cut short");
    error.downcast().map_or_else(damaged, |ours: Box<ApiError>| *ours)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    fn compress(content: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(content).unwrap();
        encoder.finish().unwrap()
    }

    async fn expand(compressed: &[u8], chunk_size: usize) -> Result<Vec<Bytes>, ApiError> {
        let chunks = Vec::from_iter(compressed.chunks(chunk_size).map(Bytes::copy_from_slice));
        let server = Service::new(tower::service_fn(move |_| {
            let frames = chunks.clone().into_iter().map(Frame::data).map(Ok::<_, ApiError>);
            let body = StreamBody::new(futures::stream::iter(frames)).boxed_unsync();
            let head = http::Response::builder().header(header::CONTENT_ENCODING, "gzip");
            std::future::ready(Ok(head.body(body).unwrap()))
        }));
        let mut reply =
            Reply::to(http::Request::get("/"), vec![], server, Limits::default()).await?;
        let mut pieces = Vec::new();
        while let Some(piece) = reply.chunk().await? {
            pieces.push(piece);
        }
        Ok(pieces)
    }

    #[tokio::test]
    async fn a_chunk_that_expands_a_thousandfold_comes_in_small_pieces() {
        let content = vec![b' '; 4 << 20];
        for chunk_size in [1, 100, usize::MAX] {
            let pieces = expand(&compress(&content), chunk_size).await.unwrap();
            assert!(pieces.iter().all(|piece| piece.len() <= 128 << 10));
            assert!(pieces.concat() == content);
        }
    }

    #[tokio::test]
    async fn a_body_that_is_cut_or_changed_anywhere_is_an_error_or_the_same() {
        let content = b"one Pod, another Pod, and a third Pod";
        let compressed = compress(content);
        // A body with no bytes is read as empty, which passes for no list and no object.
        assert!(expand(&[], 7).await.unwrap().is_empty());
        for at in 0..compressed.len() {
            assert!(at == 0 || expand(&compressed[..at], 7).await.is_err(), "cut at {at}");
            let mut changed = compressed.clone();
            changed[at] ^= 0x10;
            let pieces = expand(&changed, 7).await;
            assert!(pieces.ok().is_none_or(|pieces| pieces.concat() == content));
        }
    }
}
