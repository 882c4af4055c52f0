//! Connections: HTTP/2 with pings where the server speaks it, and watches apart from other calls.

use std::{path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderValue, Request, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder, service_fn};
use watchkeep_informer::internal::is_watch;

use super::{dial::Dialer, pool::Pool};
use crate::SetupError;

pub(super) fn connect(mut config: Config, silence: Duration) -> Result<kube::Client, SetupError> {
    // The queue and the reflector own retries; kube's would replay a create.
    config.default_retry = false;
    let token_file = TokenFile::take_from(&mut config)?;
    let open = |idle| match config.proxy_url {
        Some(_) => kube::Client::try_from(config.clone()).map_err(unusable),
        None => direct(&config, silence, idle),
    };
    // An idle HTTP/1.1 connection is not pinged, so calls keep none for long.
    let (watches, calls) = (open(None)?, open(Some(silence.mul_f64(0.6)))?);
    let route = move |mut request: Request<Body>| {
        if let Some(file) = &token_file {
            request.headers_mut().insert(header::AUTHORIZATION, file.current());
        }
        let client = if is_watch(request.uri()) { watches.clone() } else { calls.clone() };
        async move { client.send(request).await }
    };
    Ok(kube::Client::new(service_fn(route), config.default_namespace))
}

fn direct(
    config: &Config,
    silence: Duration,
    idle: Option<Duration>,
) -> Result<kube::Client, SetupError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = config.rustls_client_config().map_err(unusable)?;
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let invalid =
            |_| SetupError::Kubeconfig("the kubeconfig's tls-server-name is invalid".into());
        let name = name.try_into().map_err(invalid)?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let https = https.enable_all_versions().wrap_connector(tcp);

    let mut builder = Client::builder(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(idle)
        .http2_keep_alive_while_idle(true)
        // Together a little under a list's patience, so that its retry finds the connection already gone.
        .http2_keep_alive_interval(silence.mul_f64(0.38))
        .http2_keep_alive_timeout(silence.mul_f64(0.38));
    let pool = Pool::new(builder, Dialer::new(https, silence.mul_f64(0.4)));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(unusable)?)
        .layer(config.extra_headers_layer().map_err(unusable)?)
        .map_err(BoxError::from)
        .service(service_fn(move |request| Arc::clone(&pool).send(request)));
    Ok(kube::Client::new(service, &config.default_namespace))
}

fn unusable(error: kube::Error) -> SetupError {
    // The causes can quote a key or a credential plugin's output.
    let part = match error {
        kube::Error::Auth(_) => "credentials cannot be obtained",
        kube::Error::RustlsTls(_) => "certificates or key cannot be loaded",
        _ => "proxy or header settings are not supported",
    };
    SetupError::Kubeconfig(format!("the kubeconfig's {part}"))
}

/// Read for every request. kube rereads it once a minute, which is too late if the old token is revoked.
struct TokenFile {
    path: PathBuf,
    last: Mutex<HeaderValue>,
}

impl TokenFile {
    fn take_from(config: &mut Config) -> Result<Option<Self>, SetupError> {
        let Some(path) = config.auth_info.token_file.take().map(PathBuf::from) else {
            return Ok(None);
        };
        config.auth_info.token = None;
        let first = Self::read(&path).map_err(|error| {
            SetupError::Kubeconfig(format!("cannot read the token file {path:?}: {error}"))
        })?;
        Ok(Some(Self { path, last: Mutex::new(first) }))
    }

    fn read(path: &std::path::Path) -> std::io::Result<HeaderValue> {
        let text = std::fs::read_to_string(path)?;
        let token = Some(text.trim_start_matches('\u{feff}').trim()).filter(|t| !t.is_empty());
        let header = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        let mut header = header.ok_or_else(|| std::io::Error::other("it does not hold a token"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    /// The last good token stands in while the file is being replaced.
    fn current(&self) -> HeaderValue {
        let mut last = self.last.lock();
        if let Ok(fresh) = Self::read(&self.path) {
            *last = fresh;
        }
        last.clone()
    }
}
