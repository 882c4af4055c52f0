//! Metrics, probes and debug pages, on an HTTP server that slow, idle and oversized requests cannot hold up.

mod pages;

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::pages::{Endpoint, Pages};

/// Beyond this the oldest connection is closed, so that a new probe always gets in.
const MOST_CONNECTIONS: usize = 128;
const LARGEST_HEAD: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn serve(listener: TcpListener, endpoint: Endpoint, pages: Arc<Pages>) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!(?endpoint, %address, "listening");
    }
    let mut open = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                open.truncate(MOST_CONNECTIONS - 1);
                let connection = tokio::spawn(serve_connection(stream, endpoint, pages.clone()));
                open.push_front(AbortOnDropHandle::new(connection));
            }
            // Most likely out of descriptors, which a tight loop would not mend.
            Err(error) => {
                tracing::warn!(%error, ?endpoint, "failed to accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, endpoint: Endpoint, pages: Arc<Pages>) {
    let answer = service_fn(|request: http::Request<_>| {
        let page = pages.answer(endpoint, request.method(), request.uri().path());
        std::future::ready(Ok::<_, Infallible>(page))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(LARGEST_HEAD)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), answer);
    // A client that misbehaves is its own problem, and not worth a log line each.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}
