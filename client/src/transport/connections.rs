//! Connections: HTTP/2 with pings where the server speaks it, and watches and upgrades apart from other calls.

use std::{env, sync::Arc, time::Duration};

use http::header::UPGRADE;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use kube::Config;
use rustls::{ClientConfig, pki_types::ServerName};
use tower::{ServiceExt, service_fn};

use super::{
    connector::{Connector, Tls},
    dial::Dialer,
    pool::Pool,
};
use crate::{
    ApiError,
    config::proxy::Proxy,
    service::{Request, Service, is_watch},
};

/// Sends requests that have their full URL and credentials. Nothing is dialled before the first.
pub(super) fn open(
    config: &Config,
    tls: ClientConfig,
    silence: Duration,
) -> Result<Service, String> {
    let invalid = |_| "the kubeconfig's tls-server-name is invalid";
    let server_name = config.tls_server_name.clone().map(ServerName::try_from);
    let tls = Tls { config: tls, server_name: server_name.transpose().map_err(invalid)? };
    let proxy = Proxy::choose(config, &|name| env::var_os(name))?.map(Arc::new);
    if let Some(proxy) = &proxy {
        tracing::info!(server = config.cluster_url.host(), %proxy, "connecting through a proxy");
    }
    let connector = Connector { tls, proxy, for_upgrades: false, timeout: silence.mul_f64(0.4) };

    // An idle HTTP/1.1 connection is not pinged, so calls keep none for long.
    let briefly = Some(silence.mul_f64(0.6));
    let watches = pool(connector.clone(), silence, None);
    let calls = pool(connector.clone(), silence, briefly);
    let upgrades = pool(Connector { for_upgrades: true, ..connector }, silence, briefly);
    let send = move |request: Request| {
        let pool = if request.headers().contains_key(UPGRADE) {
            &upgrades
        } else if is_watch(request.uri()) {
            &watches
        } else {
            &calls
        };
        pool.clone().send(request)
    };
    Ok(Service::new(service_fn(send).map_err(ApiError::transport)))
}

fn pool(connector: Connector, silence: Duration, idle: Option<Duration>) -> Arc<Pool> {
    let mut builder = Client::builder(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(idle)
        .http2_keep_alive_while_idle(true)
        // Together a little under the response timeout, so that a retry finds the connection already gone.
        .http2_keep_alive_interval(silence.mul_f64(0.38))
        .http2_keep_alive_timeout(silence.mul_f64(0.38));
    Pool::new(builder, Dialer::new(connector))
}
