//! The proxy that a client uses, and the way through it.

#[cfg(test)]
mod tests;

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use kube::Config;
use percent_encoding::percent_decode_str;
use tower::BoxError;

use super::connector::{Hop, Tcp, Tls, dial};
use crate::{
    ConfigError,
    config::proxy::{self, Variables},
};

/// Displays without its credentials.
pub(super) struct Proxy {
    /// Has no credentials.
    pub url: Uri,
    login: Option<Login>,
}

struct Login {
    user: Vec<u8>,
    password: Vec<u8>,
}

impl Proxy {
    /// `proxy_url` holds whatever the variables say. If kube filled it from `HTTPS_PROXY`, that cannot be
    /// told from a kubeconfig's `proxy-url` with the same value, which must not be bypassed.
    pub fn choose(config: &Config, variables: Variables) -> Result<Option<Self>, ConfigError> {
        let url = match &config.proxy_url {
            Some(url) => proxy::parse(&url.to_string())
                .map(Some)
                .map_err(|problem| format!("the kubeconfig's proxy-url {problem}")),
            None => proxy::from_variables(&config.cluster_url, variables),
        };
        Ok(url.map_err(ConfigError::Kubeconfig)?.map(Self::new))
    }

    fn new(url: Uri) -> Self {
        let authority = url.authority().map_or("", |authority| authority.as_str());
        let Some((login, host)) = authority.split_once('@') else {
            return Self { url, login: None };
        };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let [user, password] = [user, password].map(|text| percent_decode_str(text).collect());
        let bare = format!("{}://{host}", url.scheme_str().unwrap_or_default());
        let url = bare.parse().expect("a URL stays valid without its credentials");
        Self { url, login: Some(Login { user, password }) }
    }

    /// A stream to `server`, whose name the proxy resolves. `tcp` leads to the proxy.
    pub async fn tunnel(&self, tcp: Tcp, tls: &Tls, server: Uri) -> Result<Hop, BoxError> {
        if matches!(self.url.scheme_str(), Some("socks5" | "socks5h")) {
            return self.socks(tcp, server).await;
        }
        let mut tunnel = Tunnel::new(self.url.clone(), tls.over(tcp, false));
        if let Some(Login { user, password }) = &self.login {
            let login = BASE64_STANDARD.encode([user, &b":"[..], password].concat());
            tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {login}"))?);
        }
        dial(tunnel, server).await
    }

    async fn socks(&self, tcp: Tcp, server: Uri) -> Result<Hop, BoxError> {
        let anonymous = SocksV5::new(self.url.clone(), tcp);
        let stream = match &self.login {
            None => dial(anonymous, server).await?,
            Some(Login { user, password }) => {
                let [user, password] =
                    [user, password].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
                match dial(anonymous.clone().with_auth(user, password), server.clone()).await {
                    Ok(stream) => stream,
                    // Go lets the proxy choose between a password and none. hyper offers one at a time.
                    Err(error) => dial(anonymous, server).await.map_err(|_| error)?,
                }
            }
        };
        Ok(MaybeHttpsStream::Http(stream))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.to_string().trim_end_matches('/'))
    }
}
