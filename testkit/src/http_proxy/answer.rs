//! Responses that the proxy makes up.

use std::future::ready;

use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use http::{
    Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde_json::json;

use crate::error::BoxError;

pub(super) type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;

static FILLER: [u8; 64 << 10] = [b'x'; 64 << 10];

/// A response for a [`Fault`](super::Fault) to give.
#[derive(Clone, Debug)]
#[must_use]
pub struct Answer {
    code: u16,
    content: Content,
    retry_after: Option<u32>,
    endless: bool,
}

#[derive(Clone, Debug)]
enum Content {
    Status { message: String },
    Raw { content_type: String, body: Bytes },
}

impl Answer {
    /// A failed `Status`, with the reason that the API server gives for this code.
    pub fn status(code: u16) -> Self {
        Self::status_saying(code, "injected by the fault proxy")
    }

    /// A [`status`](Self::status) with a message of your own.
    pub fn status_saying(code: u16, message: impl Into<String>) -> Self {
        Self::new(code, Content::Status { message: message.into() })
    }

    /// Any body, such as a load balancer's HTML page.
    pub fn raw(code: u16, content_type: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self::new(code, Content::Raw { content_type: content_type.into(), body: body.into() })
    }

    /// Adds a `Retry-After` header, and to a `Status` the same in `details.retryAfterSeconds`.
    pub fn retry_after(self, seconds: u32) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    /// Follows the body with the letter `x`, for as long as the client reads.
    pub fn endless(self) -> Self {
        Self { endless: true, ..self }
    }

    fn new(code: u16, content: Content) -> Self {
        Self { code, content, retry_after: None, endless: false }
    }

    /// An impossible code or content type gives a 500 that says so.
    pub(super) fn response(&self) -> Response<Chunks> {
        let (content_type, body) = match &self.content {
            Content::Status { message } => ("application/json", self.status_body(message)),
            Content::Raw { content_type, body } => (content_type.as_str(), body.clone()),
        };
        let mut head = Response::builder().status(self.code).header(CONTENT_TYPE, content_type);
        if let Some(seconds) = self.retry_after {
            head = head.header(RETRY_AFTER, seconds);
        }
        let endless = self.endless;
        let filler =
            stream::repeat(Bytes::from_static(&FILLER)).take_while(move |_| ready(endless));
        head.body(stream::iter([body]).chain(filler).map(Ok).boxed()).unwrap_or_else(|error| {
            Self::status_saying(500, format!("the proxy's answer is invalid: {error}")).response()
        })
    }

    fn status_body(&self, message: &str) -> Bytes {
        let reason = match self.code {
            410 => "Expired".to_owned(),
            422 => "Invalid".to_owned(),
            500 => "InternalError".to_owned(),
            504 => "Timeout".to_owned(),
            code => StatusCode::from_u16(code)
                .ok()
                .and_then(|code| code.canonical_reason())
                .unwrap_or("")
                .replace(' ', ""),
        };
        let mut status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "code": self.code,
            "reason": reason,
            "message": message,
        });
        if let Some(seconds) = self.retry_after {
            status["details"] = json!({"retryAfterSeconds": seconds});
        }
        status.to_string().into()
    }
}
