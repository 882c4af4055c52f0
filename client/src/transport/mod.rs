//! The bottom of the stack: adds the server's address and the credentials to a request, and sends it.

mod address;
mod authenticator;
mod body;
mod borrowed;
mod connections;
mod connector;
mod credentials;
mod dial;
mod headers;
mod pool;
mod resend;
#[cfg(test)]
mod tests;
mod tls;

use std::time::Duration;

use http::header;
use kube::Config;
use rustls::ClientConfig;
use tower::service_fn;

use self::{address::Address, authenticator::Authenticator, body::holding, credentials::Source};
pub(crate) use self::{borrowed::borrow, headers::IMPERSONATE_USER};
use crate::{
    ApiError, ConfigError,
    config::conflicts,
    service::{Request, Service},
};

pub(crate) fn connect(config: Config, silence: Duration) -> Result<Service, ConfigError> {
    assemble(config, silence, move |config, tls| connections::open(config, tls, silence))
}

/// `open` is called now, and again whenever the client certificate changes.
fn assemble(
    mut config: Config,
    silence: Duration,
    open: impl Fn(&Config, ClientConfig) -> Result<Service, String> + Send + Sync + 'static,
) -> Result<Service, ConfigError> {
    let unusable = ConfigError::unusable;
    let address = Address::of(&config).map_err(unusable)?;
    conflicts::check(&config).map_err(unusable)?;
    let source = source(&mut config, &address).map_err(unusable)?;
    config.cluster_url = address.url().clone();
    config.tls_server_name.take_if(|name| name.is_empty());
    let headers = headers::of(&config).map_err(unusable)?;
    let impersonates = headers.iter().any(|(name, _)| name.as_str().starts_with("impersonate-"));
    let anonymous = tls::without_identity(&config).map_err(unusable)?;
    let open = move |identity: Option<&tls::Identity>| {
        open(&config, tls::presenting(&anonymous, identity))
    };
    // Less than the response timeout, so that a slow plugin is not taken for a silent server.
    let renewal_timeout = silence.mul_f64(0.6);
    let authenticator = Authenticator::new(source, Box::new(open), renewal_timeout)?;
    Ok(Service::new(service_fn(move |mut request: Request| {
        // The server would give the request's user the kubeconfig's groups too.
        let is_second_user = impersonates && request.headers().contains_key(IMPERSONATE_USER);
        for (name, value) in &headers {
            request.headers_mut().append(name, value.clone());
        }
        let (authenticator, url) = (authenticator.clone(), address.join(request.uri()));
        async move {
            if is_second_user {
                return Err(ApiError::not_sent("cannot impersonate, as the kubeconfig does so"));
            }
            *request.uri_mut() = url?;
            authenticator.send(request).await
        }
    })))
}

/// The credentials of `config`, or none if others could read them on the way.
fn source(config: &mut Config, address: &Address) -> Result<Source, String> {
    if address.is_confidential() {
        return Source::new(&config.auth_info, address.login());
    }
    let in_headers = config.headers.extract_if(.., |(name, _)| *name == header::AUTHORIZATION);
    if in_headers.count() > 0 || address.login().is_some() || Source::is_in(&config.auth_info) {
        let server = address.url();
        tracing::warn!(%server, "credentials are withheld, as they would be sent in clear; use https://");
    }
    Ok(Source::default())
}

/// Sends through a finished client of kube's, as it is.
pub(crate) fn through(client: kube::Client) -> Service {
    Service::new(service_fn(move |request| {
        let client = client.clone();
        async move { Ok(holding(client.send(request).await?, ())) }
    }))
}
