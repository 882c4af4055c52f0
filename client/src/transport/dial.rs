//! Opens one hyper client's connections.
//!
//! hyper dials for every request that finds no connection, since only the handshake tells whether one can
//! be shared. After an outage that is a handshake for each watch, enough to make them all time out.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use futures::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::Connection;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tower::{BoxError, Service};

use super::connector::{Connector, Stream};

/// The connection that a request was to share closed before the request could use it.
#[derive(Debug, thiserror::Error)]
#[error("a new connection closed at once")]
pub(super) struct ClosedAtOnce;

#[derive(Clone)]
pub(super) struct Dialer {
    connector: Arc<Connector>,
    /// Locked during a dial whose connection others may be able to share.
    latest: Arc<Mutex<Option<Dialed>>>,
}

#[derive(Clone, Copy)]
enum Dialed {
    Http1,
    Http2 { at: Instant },
}

impl Dialer {
    pub fn new(connector: Connector) -> Self {
        Self { connector: Arc::new(connector), latest: Arc::default() }
    }

    pub fn for_another_client(&self) -> Self {
        Self { connector: self.connector.clone(), latest: Arc::default() }
    }

    async fn dial(self, uri: Uri, asked: Instant) -> Result<Stream, BoxError> {
        let mut latest = self.latest.lock().await;
        match *latest {
            // hyper gives that connection to the request that is waiting for this one. It awaits this
            // dial's result only if that connection has closed meanwhile, as after a GOAWAY.
            Some(Dialed::Http2 { at }) if at >= asked => {
                drop(latest);
                sleep(self.connector.timeout / 10).await;
                Err(ClosedAtOnce.into())
            }
            Some(Dialed::Http1) => {
                drop(latest);
                self.connector.connect(uri).await
            }
            _ => {
                let stream = self.connector.connect(uri).await?;
                *latest = Some(match stream.connected().is_negotiated_h2() {
                    true => Dialed::Http2 { at: Instant::now() },
                    false => Dialed::Http1,
                });
                Ok(stream)
            }
        }
    }
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let dialing = timeout(self.connector.timeout, self.clone().dial(uri, Instant::now()));
        let connector = self.connector.clone();
        Box::pin(async move {
            dialing.await.unwrap_or_else(|_| Err(connector.blame("connecting timed out".into())))
        })
    }
}
