//! Sending one HTTP request and reading its reply, each within the deadline.

use std::net::SocketAddr;

use http::{Request, Response, Uri, uri::Scheme};
use http_body_util::{BodyExt, Limited};
use kube::{Client, Config, client::Body};
use tokio::time::timeout;

use crate::{DEADLINE, Error, Result};

const LARGEST_REPLY: usize = 1 << 30;

/// An HTTP response, read to its end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The status code.
    pub code: u16,
    /// The body, with invalid UTF-8 replaced.
    pub body: String,
}

impl Reply {
    pub(crate) async fn read(request: &str, response: Response<Body>) -> Result<Self> {
        let code = response.status().as_u16();
        let body = timeout(DEADLINE, Limited::new(response.into_body(), LARGEST_REPLY).collect())
            .await
            .map_err(|late| Error::transport(request, late))?
            .map_err(|error| Error::transport(request, error))?;
        Ok(Self { code, body: String::from_utf8_lossy(&body.to_bytes()).into_owned() })
    }

    /// The body of a success, else [`Error::Refused`].
    pub(crate) fn success(self, request: &str) -> Result<String> {
        if (200..300).contains(&self.code) {
            return Ok(self.body);
        }
        let message = serde_json::from_str::<kube::core::Status>(&self.body)
            .map_or(self.body, |status| status.message);
        Err(Error::Refused { request: request.to_owned(), code: self.code, message })
    }
}

/// Gets a plain HTTP page, such as `/readyz`. Any status code is a [`Reply`], not an error.
pub async fn http_get(addr: SocketAddr, path: &str) -> Result<Reply> {
    let url = format!("http://{addr}{path}");
    Reply::read(&format!("GET {url}"), open_url(&url, None).await?).await
}

/// Sends a GET to any server, trusting the system's roots.
pub(crate) async fn open_url(url: &str, proxy: Option<Uri>) -> Result<Response<Body>> {
    let invalid = |cause: http::Error| Error::invalid(format_args!("URL {url:?}"), cause);
    let mut origin = url.parse::<Uri>().map_err(|error| invalid(error.into()))?.into_parts();
    let target = origin.path_and_query.replace(http::uri::PathAndQuery::from_static("/"));
    let plain = origin.scheme == Some(Scheme::HTTP)
        && proxy.as_ref().and_then(Uri::scheme) != Some(&Scheme::HTTPS);
    let mut config = Config::new(Uri::from_parts(origin).map_err(|error| invalid(error.into()))?);
    config.default_retry = false;
    config.proxy_url = proxy;
    // Loading the system's roots is slow, and fails where there are none.
    config.root_cert = plain.then(Vec::new);
    let client = Client::try_from(config).map_err(|error| Error::transport(url, error))?;
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
    send(&client, &format!("GET {url}"), request).await
}

/// Waits for the head of the response, up to the deadline.
pub(crate) async fn send(
    client: &Client,
    label: &str,
    request: Request<Body>,
) -> Result<Response<Body>> {
    timeout(DEADLINE, client.send(request))
        .await
        .map_err(|late| Error::transport(label, late))?
        .map_err(|error| Error::transport(label, error))
}
