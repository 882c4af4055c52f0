//! The client, and the requests that it makes.

mod call;
mod discovery;
mod impersonation;
mod list;
mod stream;
mod watch;

use std::{num::NonZeroU32, sync::Arc};

use http::{Extensions, HeaderValue, header, request};
use tower::Layer as _;

use self::discovery::Discovery;
pub use self::{
    call::{Call, CallVerb, Received},
    discovery::DISCOVERY_PERIOD,
    impersonation::User,
    list::{ListOptions, Listed},
    watch::{OpenWatch, WatchEvent},
};
use crate::{
    ApiError, ConfigError, Encoding, Kind, Limits, Query,
    layers::{self, ClientMetrics, DryRun, Layer, Outcomes},
    reply::Reply,
    service::Service,
    transport,
};

/// The way to one API server. Clones share its connections and its request limit.
#[derive(Clone, Debug)]
pub struct Client {
    service: Service,
    limits: Limits,
    default_namespace: String,
    outcomes: Arc<Outcomes>,
    /// Whether lists may come as gzip.
    compression: bool,
    /// Added to each request.
    extensions: Extensions,
    user: Option<Arc<User>>,
    discovery: Arc<Discovery>,
}

/// What to list or watch.
#[derive(Clone, Copy, Debug)]
pub struct Collection<'a> {
    /// The kind of the objects.
    pub kind: &'a Kind,
    /// Which of them.
    pub query: &'a Query,
    /// The format to ask for. The server may answer in JSON all the same.
    pub encoding: Encoding,
}

/// Describes a [`Client`]. Made by [`Client::builder`].
#[derive(Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    limits: Limits,
    dry_run: Option<DryRun>,
    request_limit: Option<Layer>,
    own_layers: Vec<Layer>,
    metrics: Option<ClientMetrics>,
    user_agent: Option<Layer>,
}

impl ClientBuilder {
    /// Limits requests to `per_second`, after a burst. Default: no limit.
    pub fn request_limit(self, per_second: f64, burst: NonZeroU32) -> Self {
        Self { request_limit: Some(layers::limit(per_second, burst)), ..self }
    }

    /// Logs what each write would change. It is sent as a dry run, or not at all if the server might ignore that.
    pub fn dry_run(self, dry_run: &DryRun) -> Self {
        Self { dry_run: Some(dry_run.clone()), ..self }
    }

    /// Adds a layer, which sees each request once that has passed the request limit.
    pub fn layer(mut self, layer: Layer) -> Self {
        self.own_layers.push(layer);
        self
    }

    /// Counts the requests. A host's series go when its last client is dropped.
    pub fn metrics(self, metrics: &ClientMetrics) -> Self {
        Self { metrics: Some(metrics.clone()), ..self }
    }

    /// Sets the User-Agent, unless it cannot be a header.
    pub fn user_agent(self, agent: &str) -> Self {
        Self { user_agent: HeaderValue::from_str(agent).ok().map(layers::user_agent), ..self }
    }

    /// A client with connections of its own. Nothing is sent yet.
    pub fn connect(self, config: kube::Config) -> Result<Client, ConfigError> {
        let (url, namespace) = (&config.cluster_url, config.default_namespace.clone());
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let host = format!("{}{port}", url.host().unwrap_or_default());
        let compression = !config.disable_compression;
        let transport = transport::connect(config, self.limits.silence_timeout)?;
        Ok(Client { compression, ..self.stack(transport, Some(&host), namespace) })
    }

    /// A client that sends through one of kube's, but bypasses its retries and works round its idle connections.
    pub fn borrow(self, client: kube::Client) -> Client {
        let namespace = client.default_namespace().into();
        let transport = transport::borrow(client, self.limits.silence_timeout);
        self.stack(transport, None, namespace)
    }

    /// A client that sends through one of kube's, just as that is configured.
    pub fn wrap(self, client: kube::Client) -> Client {
        let namespace = client.default_namespace().into();
        self.stack(transport::through(client), None, namespace)
    }

    /// A client with no server. A call fails at once. A list or a watch gets no answer, so an informer has no failure to log.
    pub fn offline(self) -> Client {
        let transport = tower::service_fn(async |request: layers::Request| {
            if request.extensions().get::<Encoding>().is_some() {
                std::future::pending::<()>().await;
            }
            Err(ApiError::not_sent("this client is not connected to a cluster"))
        });
        self.stack(Service::new(transport), None, String::new())
    }

    /// `host` is `None` for a finished client of kube's, which neither tells where it points nor pings.
    fn stack(self, transport: Service, host: Option<&str>, default_namespace: String) -> Client {
        let default_namespace =
            Some(default_namespace).filter(|name| !name.is_empty()).unwrap_or("default".into());
        let (limits, outcomes) = (self.limits, Arc::<Outcomes>::default());
        let outermost_first = std::iter::once(DryRun::layer(self.dry_run, limits))
            .chain(self.request_limit)
            .chain(self.own_layers)
            .chain([
                layers::timeout(limits.response_timeout(), host.is_some()),
                outcomes.clone().layer(),
                layers::warnings(self.metrics.as_ref().map(|metrics| metrics.warnings.clone())),
            ])
            .chain(self.metrics.map(|metrics| metrics.layer(host.unwrap_or("unknown"))))
            .chain(self.user_agent);
        let service = outermost_first.rfold(transport, |inner, layer| layer.layer(inner));
        Client {
            service,
            limits,
            default_namespace,
            outcomes,
            compression: true,
            extensions: Extensions::new(),
            user: None,
            discovery: Arc::default(),
        }
    }
}

impl Client {
    /// Describes a client.
    pub fn builder(limits: Limits) -> ClientBuilder {
        ClientBuilder { limits, ..ClientBuilder::default() }
    }

    /// The limits that it was made with.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The Pod's namespace, or the kubeconfig context's.
    pub fn default_namespace(&self) -> &str {
        &self.default_namespace
    }

    /// Why credentials could not be had or were refused, until a later request gets past them.
    pub fn credentials_problem(&self) -> Option<String> {
        self.outcomes.credentials_problem.lock().clone()
    }

    /// Changes each time that a later request of this client or a clone succeeds.
    pub fn successes(&self) -> tokio::sync::watch::Receiver<()> {
        self.outcomes.successes.subscribe()
    }

    /// The same client, but each of its requests carries `extension`, for a layer to see.
    #[must_use]
    pub fn with_extension(mut self, extension: impl Clone + Send + Sync + 'static) -> Self {
        self.extensions.insert(extension);
        self
    }

    /// The same client, but the server judges its calls, lists and watches by the rights of `user`.
    ///
    /// They fail if the kubeconfig impersonates someone already. [`to_kube`](Self::to_kube) is not affected.
    #[must_use]
    pub fn impersonating(&self, user: Arc<User>) -> Self {
        Self { user: Some(user), ..self.clone() }
    }

    /// A client for `kube::Api` on the same layers and connections.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn to_kube(&self) -> kube::Client {
        kube::Client::new(self.service.clone(), &self.default_namespace)
    }

    /// The start of a list or a watch.
    fn collection(
        &self,
        Collection { kind, query, encoding }: Collection,
        is_list: bool,
        parameters: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Result<request::Builder, ApiError> {
        let parameters = Vec::from_iter(query.parameters().into_iter().chain(parameters));
        let url = kind.url(query.only_namespace(), &[], &parameters).map_err(ApiError::not_sent)?;
        let accept = encoding.format().accept(kind, is_list);
        let head = http::Request::get(url).header(header::ACCEPT, accept).extension(encoding);
        let is_compressed = is_list && self.compression;
        Ok(if is_compressed { head.header(header::ACCEPT_ENCODING, "gzip") } else { head })
    }

    async fn send(&self, mut head: request::Builder, body: Vec<u8>) -> Result<Reply, ApiError> {
        if let Some(extensions) = head.extensions_mut() {
            extensions.extend(self.extensions.clone());
        }
        if let Some((user, headers)) = self.user.as_ref().zip(head.headers_mut()) {
            user.add_to(headers);
        }
        Reply::to(head, body, self.service.clone(), self.limits).await.inspect_err(|error| {
            if error.code() == Some(404) && !error.is_not_found() {
                self.discovery.doubt();
            }
        })
    }
}
