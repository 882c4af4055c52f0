use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::time::Instant;
use watchkeep_client::{
    ApiError, Client,
    layers::{self, Layer, Unlimited},
};

const NOT_LEADING: &str = "this replica is not the leader";

/// A request extension that lets a write pass a closed fence.
#[derive(Clone, Copy)]
struct Unfenced;

/// The same client, but past the fence and the request limit. Only the Lease and the webhooks' CA are written so.
pub(crate) fn unfenced(client: Client) -> Client {
    client.with_extension(Unlimited).with_extension(Unfenced)
}

/// Allows writes only while this process leads. Each check reads the clock, so it closes on time even if tasks stall.
#[derive(Clone)]
pub(crate) struct Fence(Arc<Mutex<State>>);

#[derive(Clone, Copy)]
enum State {
    Open,
    OpenUntil(Instant),
    Closed,
}

impl Fence {
    /// With leader election (`elected`), the fence is closed until we win. Without, it is always open.
    pub fn new(elected: bool) -> Self {
        Self(Arc::new(Mutex::new(if elected { State::Closed } else { State::Open })))
    }

    /// Refuses writes while the fence is closed.
    pub fn layer(&self) -> Layer {
        let fence = self.clone();
        layers::from_fn(move |request, next| {
            let is_exempt =
                !layers::is_write(&request) || request.extensions().get::<Unfenced>().is_some();
            let fence = fence.clone();
            async move {
                let (mut sending, mut begun) = (pin!(next.send(request)), false);
                // Checked at each poll, since connecting takes time and the process may be frozen meanwhile.
                poll_fn(|cx| {
                    match (is_exempt || fence.is_open(), std::mem::replace(&mut begun, true)) {
                        (true, _) => sending.as_mut().poll(cx),
                        (false, false) => Poll::Ready(Err(ApiError::not_sent(NOT_LEADING))),
                        (false, true) => Poll::Ready(Err(ApiError::abandoned(NOT_LEADING))),
                    }
                })
                .await
            }
        })
    }

    pub fn is_open(&self) -> bool {
        match *self.0.lock() {
            State::Open => true,
            State::OpenUntil(deadline) => Instant::now() < deadline,
            State::Closed => false,
        }
    }

    /// Whether the deadline passed more than `margin` ago without the elector closing the fence, so it must be stuck.
    pub fn is_overdue(&self, margin: std::time::Duration) -> bool {
        matches!(*self.0.lock(), State::OpenUntil(deadline) if deadline.elapsed() > margin)
    }

    pub(super) fn open_until(&self, deadline: Instant) {
        *self.0.lock() = State::OpenUntil(deadline);
    }

    pub(super) fn close(&self) {
        *self.0.lock() = State::Closed;
    }
}
