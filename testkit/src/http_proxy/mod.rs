//! A proxy that ends TLS, to break single requests and watch events.

mod answer;
mod forward;
mod framing;
mod rules;
mod seen;
mod tripwire;
mod watches;

use std::{
    collections::VecDeque,
    fmt,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

pub(crate) use self::tripwire::Tripwire;
pub use self::{
    answer::Answer,
    rules::{Fault, Match, Rule},
    seen::Seen,
};
use self::{rules::Rules, watches::Watches};
use crate::{ControlPlane, Error, Result, net::Server, pki::Pki};

/// What kube-apiserver allows on one connection, so that a client which ignores it fails here too.
const STREAMS: u32 = 100;
const RECORDED_REQUESTS: usize = 100_000;

/// A proxy that breaks chosen requests, and watch events.
///
/// It serves the API server's certificate and passes credentials on, so any [`Access`](crate::Access)
/// works through it. It runs on the runtime that started it, and dropping it closes all its
/// connections. To break those too, put a [`TcpProxy`](crate::TcpProxy) in front.
///
/// Protobuf, gzip and streaming lists pass through, as they do in production. Faults act on those bytes, and a streaming
/// list is a watch. To count or break the pages of a list, make it [`plain`](Self::plain).
///
/// ```no_run
/// # use watchkeep_testkit::{Answer, ControlPlane, Fault, HttpProxy, Match};
/// # async fn example(plane: ControlPlane) -> watchkeep_testkit::Result<()> {
/// let proxy = HttpProxy::start(&plane).await?;
/// let client = plane.access().via(&proxy).client()?;
///
/// // The next create is performed, but its client is told otherwise.
/// proxy.add(Match::path("/configmaps").method("POST").times(1), Fault::AnswerAfter(Answer::status(503)));
/// // Watches hear nothing until the rule is removed.
/// let hold = proxy.add(Match::path("/configmaps"), Fault::HoldEvents);
/// // ...
/// hold.remove();
/// assert_eq!(proxy.seen(Match::any().method("POST")).len(), 1);
/// # Ok(())
/// # }
/// ```
pub struct HttpProxy {
    server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    /// Speaks HTTP/1.1, with a connection for each open watch, so their number has no limit.
    upstream: kube::Client,
    rules: Rules,
    watches: Watches,
    is_plain: AtomicBool,
    tripwire: std::sync::OnceLock<Arc<Tripwire>>,
    seen: Mutex<VecDeque<Arc<Mutex<Seen>>>>,
}

impl HttpProxy {
    /// Starts a proxy that offers clients HTTP/2 and HTTP/1.1.
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        Self::offering(plane, &["h2", "http/1.1"]).await
    }

    /// Starts a proxy that offers only HTTP/1.1, as some load balancers do.
    pub async fn start_http1(plane: &ControlPlane) -> Result<Self> {
        Self::offering(plane, &["http/1.1"]).await
    }

    /// Keeps informers to uncompressed JSON and to paged lists, whatever the server offers.
    #[must_use]
    pub fn plain(self) -> Self {
        self.shared.is_plain.store(true, Ordering::Relaxed);
        self
    }

    pub(crate) fn with_tripwire(self, tripwire: Arc<Tripwire>) -> Self {
        self.shared.tripwire.get_or_init(|| tripwire);
        self
    }

    async fn offering(plane: &ControlPlane, protocols: &[&str]) -> Result<Self> {
        let access = plane.access().with_token(None);
        let tls = acceptor(&access.pki, protocols)
            .map_err(|error| Error::invalid("TLS settings", error))?;
        let shared = Arc::new(Shared {
            upstream: access.client()?,
            rules: Rules::default(),
            watches: Watches::default(),
            is_plain: AtomicBool::new(false),
            tripwire: Default::default(),
            seen: Mutex::default(),
        });
        let (for_server, mut connections) = (shared.clone(), 0);
        let server = Server::start(move |stream| {
            let (tls, shared, connection) = (tls.clone(), for_server.clone(), connections);
            connections += 1;
            async move {
                let Ok(stream) = tls.accept(stream).await else { return };
                let service = service_fn(move |request| shared.clone().handle(connection, request));
                let mut http = auto::Builder::new(TokioExecutor::new());
                http.http2().max_concurrent_streams(STREAMS);
                // A broken connection is the client's to notice.
                let _ = http.serve_connection(TokioIo::new(stream), service).await;
            }
        })
        .await?;
        Ok(Self { server, shared })
    }

    /// Where the proxy listens.
    pub fn addr(&self) -> SocketAddr {
        self.server.addr
    }

    /// Applies a fault to matching requests from now on. Where several rules match, the oldest wins.
    pub fn add(&self, requests: Match, fault: Fault) -> Rule {
        self.shared.rules.add(requests, fault)
    }

    /// Removes all rules.
    pub fn heal(&self) {
        self.shared.rules.clear();
    }

    /// Sends a line of any content on each matching open watch, and tells on how many.
    ///
    /// It goes between two events, and ahead of those that are held or delayed. On a protobuf watch it is one frame.
    pub async fn inject(&self, watches: Match, line: impl AsRef<[u8]>) -> usize {
        self.shared.watches.inject(&watches, line.as_ref()).await
    }

    /// Ends the matching open watches cleanly, as the server's timeout would, and tells how many.
    ///
    /// Events that are held or delayed are not delivered.
    pub fn end_watches(&self, watches: Match) -> usize {
        self.shared.watches.end(&watches)
    }

    /// How many matching watches are open.
    pub fn open_watches(&self, watches: Match) -> usize {
        self.shared.watches.count(&watches)
    }

    /// The matching requests among the last 100,000, oldest first.
    pub fn seen(&self, requests: Match) -> Vec<Seen> {
        let record = self.shared.seen.lock();
        record
            .iter()
            .map(|seen| seen.lock())
            .filter(|seen| requests.matches(seen))
            .map(|seen| seen.clone())
            .collect()
    }

    /// Forgets the requests [`seen`](Self::seen) so far, and frees their bodies.
    pub fn clear_seen(&self) {
        self.shared.seen.lock().clear();
    }
}

impl From<&HttpProxy> for SocketAddr {
    fn from(proxy: &HttpProxy) -> Self {
        proxy.addr()
    }
}

impl fmt::Debug for HttpProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpProxy").field("addr", &self.addr()).finish_non_exhaustive()
    }
}

fn acceptor(pki: &Pki, protocols: &[&str]) -> Result<TlsAcceptor, rustls::Error> {
    #[allow(
        deprecated,
        reason = "kube uses ring, and a second provider in the build makes it panic"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key = PrivatePkcs8KeyDer::from(pki.server_key.serialize_der());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![pki.server.der().clone()], key.into())?;
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
    Ok(Arc::new(config).into())
}
