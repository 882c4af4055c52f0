//! What the proxy records of each request.

use std::{fmt, time::Instant};

use bytes::Bytes;

/// A request that reached an [`HttpProxy`](super::HttpProxy).
#[derive(Clone)]
#[non_exhaustive]
pub struct Seen {
    /// Such as `GET`.
    pub method: String,
    /// The path, without the query.
    pub path: String,
    /// The query's parameters, decoded.
    pub query: Vec<(String, String)>,
    /// The request's headers, without `Authorization`.
    pub headers: http::HeaderMap,
    /// The request's body.
    pub body: Bytes,
    /// Whether it came over HTTP/2.
    pub http2: bool,
    /// Which of the proxy's connections it came on, counted from 0.
    pub connection: usize,
    /// When it arrived.
    pub at: Instant,
    /// The status code that the client was given; `None` until then.
    pub code: Option<u16>,
}

impl Seen {
    /// The value of a query parameter.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn last_segment(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// A review of one's own right is a POST, but only asks.
    pub(super) fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.ends_with("/selfsubjectaccessreviews")
    }

    /// Whether it asks for a watch.
    pub fn is_watch(&self) -> bool {
        self.param("watch").is_some_and(|value| value != "false" && value != "0")
    }
}

/// Short, since failed assertions print whole lists of these.
impl fmt::Debug for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?} -> {:?}", self.method, self.path, self.query, self.code)
    }
}
