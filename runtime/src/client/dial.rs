//! Opens one lane's connections.
//!
//! hyper dials for every request that finds no connection, since only the handshake tells whether one can
//! be shared. After an outage that is a handshake for each watch, enough to make them all time out.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use tokio::{sync::Mutex, time::timeout};
use tower::{BoxError, Service, ServiceExt};

type Https = HttpsConnector<HttpConnector>;
type Stream = <Https as Service<Uri>>::Response;

#[derive(Clone)]
pub(super) struct Dialer {
    https: Https,
    patience: Duration,
    /// Locked during a dial whose connection others may be able to share.
    latest: Arc<Mutex<Option<Dialed>>>,
}

#[derive(Clone, Copy)]
enum Dialed {
    Http1,
    Http2 { at: Instant },
}

impl Dialer {
    pub fn new(https: Https, patience: Duration) -> Self {
        Self { https, patience, latest: Arc::default() }
    }

    pub fn for_another_lane(&self) -> Self {
        Self::new(self.https.clone(), self.patience)
    }

    async fn dial(self, uri: Uri, asked: Instant) -> Result<Stream, BoxError> {
        let mut latest = self.latest.lock().await;
        match *latest {
            // hyper gives that connection to the request that is waiting for this one.
            Some(Dialed::Http2 { at }) if at >= asked => {
                drop(latest);
                std::future::pending().await
            }
            Some(Dialed::Http1) => {
                drop(latest);
                self.https.oneshot(uri).await
            }
            _ => {
                let stream = self.https.oneshot(uri).await?;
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
        let dialing = timeout(self.patience, self.clone().dial(uri, Instant::now()));
        Box::pin(async { dialing.await.unwrap_or_else(|_| Err("connecting timed out".into())) })
    }
}
