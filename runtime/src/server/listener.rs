//! Serves a router on a port, so that slow, idle and oversized requests hold up no other.
//!
//! `axum::serve` would bound neither the number of connections nor how long they stay.

use std::{convert::Infallible, io::ErrorKind, sync::Arc, time::Duration};

use axum::Router;
use http::{HeaderValue, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::{either::Either, sync::CancellationToken, task::AbortOnDropHandle};
use tower::ServiceExt;

/// All ports together stay under the common limit of 1,024 descriptors.
const MOST_CONNECTIONS: usize = 128;
const MOST_WEBHOOK_CONNECTIONS: usize = 512;
const READ_BUFFER: usize = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection. It would not repeat a request that met our close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Endpoint {
    Metrics,
    Probes,
    Debug,
    /// The API server keeps a pool of connections to it. The others serve one request on each connection.
    Webhooks,
}

pub(crate) struct Listener {
    pub endpoint: Endpoint,
    pub socket: TcpListener,
    pub tls: Option<TlsAcceptor>,
    /// Where failed handshakes are counted. Without it they are not logged either.
    pub handshake_errors: Option<IntCounter>,
}

/// Whether both ends of a request's connection are on loopback, as with port forwarding. A service mesh's proxy
/// connects to the Pod's own address.
#[derive(Clone, Copy)]
pub(super) struct IsLocal(pub bool);

/// What a connection is doing, which decides when it is closed. Each request has it as an extension.
pub(crate) type SharedActivity = Arc<Mutex<Activity>>;

#[derive(Clone, Copy)]
pub(crate) struct Activity {
    /// A request has arrived whole, and its answer is being worked out.
    pub is_working: bool,
    has_been_answered: bool,
    /// When it was accepted, or a request last began or was answered.
    latest: Instant,
}

impl Activity {
    fn idle(has_been_answered: bool) -> Self {
        Self { is_working: false, has_been_answered, latest: Instant::now() }
    }
}

impl Listener {
    /// Serves until it is dropped. At the limit of connections one is closed, so that a new caller always gets in.
    pub async fn serve(self, router: Router, stopping: CancellationToken) {
        let Self { endpoint, socket, tls, handshake_errors } = self;
        let server = Arc::new(Server { endpoint, tls, handshake_errors, router, stopping });
        let mut open = Vec::<(AbortOnDropHandle<()>, SharedActivity)>::new();
        let most = if endpoint == Endpoint::Webhooks {
            MOST_WEBHOOK_CONNECTIONS
        } else {
            MOST_CONNECTIONS
        };
        if let Ok(address) = socket.local_addr() {
            tracing::info!(?endpoint, %address, "listening");
        }
        loop {
            match socket.accept().await {
                Ok((stream, _)) => {
                    open.retain(|(connection, _)| !connection.is_finished());
                    if open.len() >= most {
                        let all = Vec::from_iter(open.iter().map(|(_, activity)| *activity.lock()));
                        drop(open.remove(least_needed(&all)));
                    }
                    let activity = Arc::new(Mutex::new(Activity::idle(false)));
                    let connection = tokio::spawn(server.clone().serve(stream, activity.clone()));
                    open.push((AbortOnDropHandle::new(connection), activity));
                }
                // Most likely out of descriptors, which a tight loop would not mend.
                Err(error) => {
                    tracing::warn!(%error, ?endpoint, "failed to accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

/// What the connections of one port share.
struct Server {
    endpoint: Endpoint,
    tls: Option<TlsAcceptor>,
    handshake_errors: Option<IntCounter>,
    router: Router,
    stopping: CancellationToken,
}

impl Server {
    async fn serve(self: Arc<Self>, stream: TcpStream, activity: SharedActivity) {
        let _ = stream.set_nodelay(true);
        let ends = [stream.local_addr(), stream.peer_addr()];
        let is_local = ends
            .iter()
            .all(|end| end.as_ref().is_ok_and(|end| end.ip().to_canonical().is_loopback()));
        let stream = match &self.tls {
            Some(tls) => match self.handshake(tls, stream).await {
                Some(stream) => Either::Left(stream),
                None => return,
            },
            None => Either::Right(stream),
        };
        let answer = service_fn(|mut request: http::Request<Incoming>| async {
            activity.lock().latest = Instant::now();
            request.extensions_mut().insert(activity.clone());
            request.extensions_mut().insert(IsLocal(is_local));
            let Ok(mut response) = self.router.clone().oneshot(request).await;
            *activity.lock() = Activity::idle(true);
            // The API server's next connection goes to a replica that stays.
            if self.stopping.is_cancelled() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let is_pooled = self.endpoint == Endpoint::Webhooks;
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_buf_size(READ_BUFFER)
            .keep_alive(is_pooled)
            // hyper would count a pooled connection's idle time towards this.
            .header_read_timeout((!is_pooled).then_some(HEAD_TIMEOUT))
            .half_close(!is_pooled)
            .serve_connection(TokioIo::new(stream), answer);
        // This also ends a caller that does not read its answer.
        let idle = async {
            let end = || activity.lock().latest + IDLE_TIMEOUT;
            while end() > Instant::now() {
                sleep_until(end()).await;
            }
        };
        tokio::select! {
            // A client that misbehaves is its own problem, and not worth a log line each.
            _ = connection => {}
            () = idle => {}
        }
    }

    async fn handshake(
        &self,
        tls: &TlsAcceptor,
        stream: TcpStream,
    ) -> Option<TlsStream<TcpStream>> {
        let accepted = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await;
        let error = match accepted.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => return Some(stream),
            // A load balancer's check, or a connection that the API server turned out not to need.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return None,
            Err(error) => error,
        };
        let failures = self.handshake_errors.as_ref()?;
        failures.inc();
        if failures.get().is_power_of_two() {
            tracing::warn!(%error, failures = failures.get(), "a webhook's TLS handshake failed");
        }
        None
    }
}

/// The one that has been idle longest, among the new connections or the answered ones, whichever are more.
///
/// So a flood of either sort leaves half of the places to the other.
fn least_needed(all: &[Activity]) -> usize {
    let most_are_answered = all.iter().filter(|one| one.has_been_answered).count() > all.len() / 2;
    let need =
        |one: &Activity| (one.is_working, one.has_been_answered != most_are_answered, one.latest);
    (0..all.len()).min_by_key(|at| need(&all[*at])).unwrap_or(0)
}
