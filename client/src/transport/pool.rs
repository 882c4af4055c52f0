//! Spreads requests over connections.
//!
//! An API server allows about 100 streams on an HTTP/2 connection, and hyper never opens a second: the
//! 101st request would hang. So the pool has several hyper clients, and gives each at most half that many.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::Version;
use hyper_util::client::legacy::{Builder, Client};
use kube::client::Body;
use parking_lot::Mutex;
use tower::BoxError;

use super::{body::holding, dial::Dialer, resend::resending};
use crate::service::{Pinged, Request, Response};

const STREAMS_PER_CLIENT: usize = 50;
/// How many bytes of one reply a server may send before they are read.
const STREAM_WINDOW: u32 = 2 << 20;
/// A caller that gives up after this long has probably met a silent connection.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Pool {
    builder: Builder,
    dialer: Dialer,
    /// Each request holds a clone of its client, so the reference count is the load.
    clients: Mutex<Vec<Arc<Client<Dialer, Body>>>>,
}

/// Retires a client if its request is abandoned, so that the next one does not wait on the same connection.
struct Unanswered<'a> {
    pool: &'a Pool,
    client: &'a Arc<Client<Dialer, Body>>,
    since: Option<Instant>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= SUSPICIOUS_WAIT) {
            self.pool.clients.lock().retain(|client| !Arc::ptr_eq(client, self.client));
        }
    }
}

impl Pool {
    pub fn new(mut builder: Builder, dialer: Dialer) -> Arc<Self> {
        // The connection's window fits every stream's, or a few unread replies would stall the rest.
        builder
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(STREAM_WINDOW * (STREAMS_PER_CLIENT as u32 + 1));
        Arc::new(Self { builder, dialer, clients: Mutex::default() })
    }

    fn client(&self) -> Arc<Client<Dialer, Body>> {
        let mut clients = self.clients.lock();
        let with_room =
            clients.iter().find(|client| Arc::strong_count(client) <= STREAMS_PER_CLIENT).cloned();
        clients.retain(|client| Arc::strong_count(client) > 1);
        with_room.unwrap_or_else(|| {
            let client = Arc::new(self.builder.build(self.dialer.for_another_client()));
            clients.push(client.clone());
            client
        })
    }

    pub async fn send(self: Arc<Self>, request: Request) -> Result<Response, BoxError> {
        let client = self.client();
        let mut unanswered =
            Unanswered { pool: &self, client: &client, since: Some(Instant::now()) };
        let mut response = resending(request, |request| client.request(request)).await?;
        unanswered.since = None;
        drop(unanswered);
        if response.version() == Version::HTTP_2 {
            response.extensions_mut().insert(Pinged);
        }
        Ok(holding(response, client))
    }
}
