//! Metrics, probes and debug pages, on an HTTP server that slow, idle and oversized requests cannot hold up.

mod accept;
mod authorizer;
mod checks;
mod pages;
mod readiness;

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

#[cfg(feature = "webhooks")]
pub(crate) use self::{
    accept::Activity,
    pages::{Page, page},
    readiness::WebhookReadiness,
};
pub(crate) use self::{
    accept::accept,
    authorizer::Authorizer,
    checks::Checks,
    pages::{Endpoint, Pages},
};

const MOST_CONNECTIONS: usize = 128;
const LARGEST_HEAD: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Listener {
    pub endpoint: Endpoint,
    pub socket: TcpListener,
    pub tls: Option<TlsAcceptor>,
}

pub(crate) async fn serve(Listener { endpoint, socket, tls }: Listener, pages: Arc<Pages>) {
    if let Ok(address) = socket.local_addr() {
        tracing::info!(?endpoint, %address, "listening");
    }
    accept(socket, MOST_CONNECTIONS, |stream, _| {
        let (tls, pages) = (tls.clone(), pages.clone());
        let connection = async move {
            match tls {
                Some(tls) => {
                    serve_connection(tls.accept(stream).await.ok()?, endpoint, &pages).await
                }
                None => serve_connection(stream, endpoint, &pages).await,
            }
        };
        // A client that misbehaves is its own problem, and not worth a log line each.
        async { drop(timeout(CONNECTION_TIMEOUT, connection).await) }
    })
    .await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    endpoint: Endpoint,
    pages: &Pages,
) -> Option<()> {
    let answer = service_fn(|request: http::Request<_>| {
        let (head, _) = request.into_parts();
        async move { Ok::<_, Infallible>(pages.answer(endpoint, &head).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(LARGEST_HEAD)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), answer);
    connection.await.ok()
}
