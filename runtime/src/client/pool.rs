//! Spreads requests over connections.
//!
//! An API server allows about 100 streams on an HTTP/2 connection, and hyper never opens a second: the
//! 101st request would hang. So each *lane* is a hyper client of its own with half that many.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Request, Response, Version};
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper_util::client::legacy::{Builder, Client};
use kube::client::Body;
use parking_lot::Mutex;
use tower::BoxError;
use watchkeep_informer::internal::Pinged;

use super::dial::Dialer;

const STREAMS_PER_LANE: usize = 50;
/// How many bytes of one reply a server may send before they are read.
const STREAM_WINDOW: u32 = 2 << 20;
/// A caller that gives up after this long has probably met a silent connection.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Pool {
    builder: Builder,
    dialer: Dialer,
    /// Each request holds a clone of its lane, so the reference count is the load.
    lanes: Mutex<Vec<Arc<Client<Dialer, Body>>>>,
}

/// Retires a lane if its request is abandoned, so that the next one does not wait on the same connection.
struct Unanswered<'a> {
    pool: &'a Pool,
    lane: &'a Arc<Client<Dialer, Body>>,
    since: Option<Instant>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= SUSPICIOUS_WAIT) {
            self.pool.lanes.lock().retain(|lane| !Arc::ptr_eq(lane, self.lane));
        }
    }
}

impl Pool {
    pub fn new(mut builder: Builder, dialer: Dialer) -> Arc<Self> {
        // Room for all at once, or a few unread replies would stall the rest. It is credit, not memory.
        builder
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(STREAM_WINDOW * (STREAMS_PER_LANE as u32 + 1));
        Arc::new(Self { builder, dialer, lanes: Mutex::default() })
    }

    fn lane(&self) -> Arc<Client<Dialer, Body>> {
        let mut lanes = self.lanes.lock();
        let with_room =
            lanes.iter().find(|lane| Arc::strong_count(lane) <= STREAMS_PER_LANE).cloned();
        lanes.retain(|lane| Arc::strong_count(lane) > 1);
        with_room.unwrap_or_else(|| {
            let lane = Arc::new(self.builder.build(self.dialer.for_another_lane()));
            lanes.push(lane.clone());
            lane
        })
    }

    pub async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<BoxBody<bytes::Bytes, hyper::Error>>, BoxError> {
        let lane = self.lane();
        let mut unanswered = Unanswered { pool: &self, lane: &lane, since: Some(Instant::now()) };
        let mut response = lane.request(request).await?;
        unanswered.since = None;
        drop(unanswered);
        if response.version() == Version::HTTP_2 {
            response.extensions_mut().insert(Pinged);
        }
        Ok(response.map(|body| {
            let keep_lane = move |frame| {
                let _ = &lane;
                frame
            };
            body.map_frame(keep_lane).boxed()
        }))
    }
}
