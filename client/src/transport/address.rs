//! Where the API server is.

use std::net::IpAddr;

use http::{HeaderValue, Uri, uri::PathAndQuery};
use kube::Config;

use crate::{ApiError, config::field};

#[derive(Clone)]
pub(super) struct Address {
    url: Uri,
    login: Option<HeaderValue>,
    is_confidential: bool,
}

impl Address {
    pub fn of(config: &Config) -> Result<Self, String> {
        let given = &config.cluster_url;
        let malformed = || "server is not an https:// or http:// URL".to_owned();
        let (Some(scheme @ ("https" | "http")), Some(authority)) =
            (given.scheme_str(), given.authority())
        else {
            return Err(malformed());
        };
        let (login, host) = field::login_and_host(authority.as_str())
            .ok_or("server has no host, or a port that is not a number up to 65535")?;
        let login = login.and_then(|login| login.basic());
        let url = Uri::builder().scheme(scheme).authority(host).path_and_query(given.path());
        let url = url.build().map_err(|_| malformed())?;
        let stays_here = is_loopback(&url) && config.proxy_url.as_ref().is_none_or(is_loopback);
        Ok(Self { url, login, is_confidential: scheme == "https" || stays_here })
    }

    /// The server's URL, without any `username:password@`.
    pub fn url(&self) -> &Uri {
        &self.url
    }

    /// The `Authorization` header for a `username:password@` in the server's URL.
    pub fn login(&self) -> Option<&HeaderValue> {
        self.login.as_ref()
    }

    /// Whether requests are encrypted, or never leave this machine.
    pub fn is_confidential(&self) -> bool {
        self.is_confidential
    }

    /// The full URL for a request's path and query.
    pub fn join(&self, request: &Uri) -> Result<Uri, ApiError> {
        let prefix = self.url.path().trim_end_matches('/');
        let rest = request.path_and_query().map_or("/", PathAndQuery::as_str);
        let not_sent = |error: http::Error| ApiError::not_sent(format!("invalid URL: {error}"));
        let mut parts = self.url.clone().into_parts();
        let path = PathAndQuery::try_from(format!("{prefix}{rest}"));
        parts.path_and_query = Some(path.map_err(|error| not_sent(error.into()))?);
        Uri::from_parts(parts).map_err(|error| not_sent(error.into()))
    }
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}
