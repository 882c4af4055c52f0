//! What every request passes through, as tower layers.
//!
//! From the outside in: the dry run, the request limit, the program's own layers, the response timeout, the notes on
//! credentials, successes and warnings, the metrics and the User-Agent.

mod dry_run;
mod limit;
mod metrics;
mod outcomes;
mod timeout;
mod warnings;

use http::{HeaderValue, header};
use serde::de::DeserializeOwned;
use tower::{ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncServiceLayer};

pub use self::{
    dry_run::{Change, ChangeVerb, DryRun, changed_fields},
    limit::Unlimited,
    metrics::ClientMetrics,
};
pub(crate) use self::{
    limit::limit,
    outcomes::Outcomes,
    timeout::{ResponseTimeout, SLOWEST_RESPONSE, timeout},
    warnings::warnings,
};
pub use crate::service::{Request, Response, Service};
use crate::{ApiError, Limits, reply::Reply, resource::ResourcePath};

/// One layer of a client. See [`ClientBuilder::layer`](crate::ClientBuilder::layer).
pub type Layer = BoxCloneSyncServiceLayer<Service, Request, Response, ApiError>;

/// The layers below a layer.
#[derive(Clone, Debug)]
pub struct NextLayer(Service);

impl NextLayer {
    /// Passes the request on. Nothing is sent until the future is polled.
    pub async fn send(self, request: Request) -> Result<Response, ApiError> {
        self.0.oneshot(request).await
    }

    /// Reads the JSON at `uri`, for the layer's own use.
    async fn get<T: DeserializeOwned>(&self, uri: &str, limits: Limits) -> Result<T, ApiError> {
        let head = http::Request::get(uri).header(header::ACCEPT, "application/json");
        Reply::to(head, Vec::new(), self.0.clone(), limits).await?.decode().await
    }
}

/// A layer that calls `handle` with each request.
pub fn from_fn<F>(handle: impl Fn(Request, NextLayer) -> F + Clone + Send + Sync + 'static) -> Layer
where
    F: Future<Output = Result<Response, ApiError>> + Send + 'static,
{
    Layer::new(layer_fn(move |inner: Service| {
        let handle = handle.clone();
        service_fn(move |request| handle(request, NextLayer(inner.clone())))
    }))
}

/// Whether a request may change anything. A review of a token or a right is a POST, but only asks. An `exec` or any
/// other tunnel is a GET, but carries whatever its caller likes.
pub fn is_write(request: &Request) -> bool {
    let path = ResourcePath::parse(request.uri().path());
    if request.method().is_safe() {
        return path.and_then(|path| path.subresource).is_some_and(|subresource| {
            matches!(subresource, "attach" | "exec" | "portforward")
                || (subresource != "log" && request.headers().contains_key(header::UPGRADE))
        });
    }
    !path.is_some_and(|path| matches!(path.group, "authentication.k8s.io" | "authorization.k8s.io"))
}

pub(crate) fn user_agent(agent: HeaderValue) -> Layer {
    from_fn(move |mut request, next| {
        request.headers_mut().insert(header::USER_AGENT, agent.clone());
        next.send(request)
    })
}
