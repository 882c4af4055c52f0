//! Reads a reply as bytes, within bounds of time and size.
//!
//! `kube`'s own reading logs bodies that it cannot decode, Secrets included, so it is never used.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use hyper::body::Frame;
use tokio::time::{Instant, timeout};

use super::gzip::Gunzip;
use crate::{
    ApiError, Encoded, Encoding,
    format::too_large,
    service::{Pinged, Response, SentAt},
};

const LARGEST_ERROR: usize = 1 << 20;
/// A body of which less than this arrives within the timeout for one read will never be complete.
const LEAST_PROGRESS: usize = 4096;

/// A successful response, with its body still to be read.
pub(super) struct Reply {
    response: Response,
    encoding: Encoding,
    gunzip: Option<Box<Gunzip>>,
    has_ended: bool,
    read_timeout: Duration,
    /// The bytes and the time spent waiting since the body last made progress.
    since_progress: (usize, Duration),
}

impl Reply {
    fn new(response: Response, asked: Encoding, read_timeout: Duration) -> Self {
        let coding = response.headers().get(header::CONTENT_ENCODING);
        let is_gzip = coding.is_some_and(|coding| coding.as_bytes().eq_ignore_ascii_case(b"gzip"));
        Self {
            encoding: asked.of_response(response.headers()),
            gunzip: is_gzip.then(|| Box::new(Gunzip::new())),
            has_ended: false,
            response,
            read_timeout,
            since_progress: Default::default(),
        }
    }

    /// Turns an error response into an error. No read will wait longer than `read_timeout`.
    pub async fn check(
        response: Response,
        asked: Encoding,
        read_timeout: Duration,
        confidential: bool,
    ) -> Result<Self, ApiError> {
        let code = response.status();
        if code.is_success() {
            return Ok(Self::new(response, asked, read_timeout));
        }
        let headers = response.headers();
        let text = |name| headers.get(name).map(HeaderValue::to_str)?.ok();
        let retry_after = text(header::RETRY_AFTER).and_then(|seconds| seconds.trim().parse().ok());
        let retry_after = retry_after.map(Duration::from_secs);
        let content_type = text(header::CONTENT_TYPE).unwrap_or("no content type").to_owned();
        let body = Self::new(response, asked, read_timeout).body(LARGEST_ERROR).await;
        Err(match body.ok().and_then(|body| body.encoding.format().status(&body.bytes)) {
            Some(status) if status.code != 0 => {
                ApiError::refused(status, retry_after, confidential)
            }
            _ => ApiError::without_status(code.as_u16(), &content_type, retry_after),
        })
    }

    /// The whole body, if it is no longer than `limit`.
    pub async fn body(mut self, limit: usize) -> Result<Encoded<'static>, ApiError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(too_large(limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Encoded { encoding: self.encoding(), bytes: body.into() })
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub fn is_pinged(&self) -> bool {
        self.response.extensions().get::<Pinged>().is_some()
    }

    pub fn sent_at(&self) -> Option<Instant> {
        self.response.extensions().get().map(|&SentAt(instant)| instant)
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let (read_timeout, asked) = (self.read_timeout, Instant::now());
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
        loop {
            tokio::task::consume_budget().await;
            if let Some(gunzip) = &mut self.gunzip
                && let Some(content) = gunzip.next()?
            {
                return Ok(Some(content));
            }
            match (self.data().await?, &mut self.gunzip) {
                (Some(compressed), Some(gunzip)) => gunzip.push(compressed),
                (Some(content), None) => return Ok(Some(content)),
                (None, _) => return self.gunzip.take().map_or(Ok(None), |gunzip| gunzip.finish()),
            }
        }
    }

    async fn data(&mut self) -> Result<Option<Bytes>, ApiError> {
        while !self.has_ended {
            match self.response.body_mut().frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => return Ok(Some(data)),
                Some(Err(_trailers)) => {}
                None => self.has_ended = true,
            }
        }
        Ok(None)
    }
}
