//! The request limit. Watches are exempt, as in client-go, but a streaming list costs the server as much as any list.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use governor::{Quota, RateLimiter, clock::Clock};
use tokio::{sync::Mutex, time::sleep};

use super::{Layer, from_fn, metrics::Throttled};
use crate::service::{has_parameter, is_watch};

/// A request extension: the request does not wait for the request limit.
#[derive(Clone, Copy, Debug)]
pub struct Unlimited;

pub(crate) fn limit(per_second: f64, burst: NonZeroU32) -> Layer {
    let period = Duration::try_from_secs_f64(per_second.recip()).ok();
    let quota = period.and_then(Quota::with_period).unwrap_or(Quota::per_second(NonZeroU32::MAX));
    // Behind tokio's fair lock, as governor alone lets a late request overtake an early one.
    let limiter = Arc::new(Mutex::new(RateLimiter::direct(quota.allow_burst(burst))));
    from_fn(move |mut request, next| {
        let limiter = limiter.clone();
        async move {
            let uri = request.uri();
            let counts = !is_watch(uri) || has_parameter(uri, "sendInitialEvents=true");
            if counts && request.extensions().get::<Unlimited>().is_none() {
                let began = Instant::now();
                let limiter = limiter.lock().await;
                while let Err(refusal) = limiter.check() {
                    sleep(refusal.wait_time_from(limiter.clock().now())).await;
                }
                request.extensions_mut().insert(Throttled(began.elapsed()));
            }
            next.send(request).await
        }
    })
}
