//! The request limit, the leader's fence and the deadline for a reply.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Poll,
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use http::{Request, Response};
use kube::client::Body;
use tokio::time::{sleep, timeout};
use watchkeep_informer::{
    ApiError,
    internal::{Pinged, Throttle, is_watch},
};

use super::meter::{Began, Meter};
use crate::{Settings, election::Fence};

/// Just past the API server's own limit. Pings catch a dead connection long before.
const SLOWEST_REPLY: Duration = Duration::from_secs(65);

pub(super) struct Guard {
    /// Behind tokio's fair lock, as governor alone lets a late request overtake an early one.
    limiter: tokio::sync::Mutex<DefaultDirectRateLimiter>,
    fence: Fence,
    meter: Arc<Meter>,
    patience: Duration,
    pinged: AtomicBool,
}

impl Guard {
    pub fn new(
        settings: &Settings,
        patience: Duration,
        fence: Fence,
        meter: Arc<Meter>,
    ) -> Arc<Self> {
        let period = Duration::from_secs_f64(settings.kube_api_qps.recip());
        let quota =
            Quota::with_period(period).unwrap_or(Quota::per_second(std::num::NonZeroU32::MAX));
        let limiter = RateLimiter::direct(quota.allow_burst(settings.kube_api_burst)).into();
        Arc::new(Self { limiter, fence, meter, patience, pinged: AtomicBool::new(false) })
    }

    pub fn throttle(self: Arc<Self>) -> Throttle {
        Arc::new(move || {
            let guard = self.clone();
            Box::pin(async move { guard.admit(&http::Method::GET).await })
        })
    }

    pub fn wrap(self: Arc<Self>, inner: kube::Client) -> kube::Client {
        let namespace = inner.default_namespace().to_owned();
        let service = tower::service_fn(move |request| self.clone().send(inner.clone(), request));
        kube::Client::new(service, namespace)
    }

    async fn admit(&self, method: &http::Method) {
        let began = Instant::now();
        let limiter = self.limiter.lock().await;
        while let Err(refusal) = limiter.check() {
            sleep(refusal.wait_time_from(limiter.clock().now())).await;
        }
        self.meter.throttled(method, began.elapsed());
    }

    async fn send(
        self: Arc<Self>,
        inner: kube::Client,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, ApiError> {
        request.extensions_mut().insert(Began(Instant::now()));
        if !is_watch(request.uri()) {
            self.admit(request.method()).await;
        }
        let is_write = !request.method().is_safe();
        let mut sending = pin!(inner.send(request));
        // Checked at every step, since connecting takes time too and the process may be frozen meanwhile.
        let fenced = poll_fn(|cx| match is_write && !self.fence.is_open() {
            true => Poll::Ready(Err(ApiError::not_sent("this replica is not the leader"))),
            false => sending.as_mut().poll(cx).map_err(ApiError::from),
        });
        let deadline = match self.pinged.load(Ordering::Relaxed) {
            true => SLOWEST_REPLY.max(self.patience),
            false => self.patience,
        };
        let response =
            timeout(deadline, fenced).await.map_err(|_| ApiError::silent(deadline))??;
        self.pinged.store(response.extensions().get::<Pinged>().is_some(), Ordering::Relaxed);
        Ok(response)
    }
}
