use std::{future::poll_fn, pin::pin, task::Poll};

use futures::future::Either;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use watchkeep_client::{
    ApiError, Client,
    layers::{self, Layer, Unlimited},
};

const NOT_LEADING: &str = "this replica is not the leader";
const NOT_HOLDING: &str = "this replica no longer holds the key's partition";

/// A request extension that lets a write pass a closed fence.
#[derive(Clone, Copy)]
struct Unfenced;

/// The same client, but past the fence and the request limit. Only Leases and the webhooks' CA are written so.
pub(crate) fn unfenced(client: Client) -> Client {
    client.with_extension(Unlimited).with_extension(Unfenced)
}

tokio::task_local! {
    /// The fence of the partition whose sync is running, which takes the place of the leader's.
    static OF_PARTITION: Fence;
}

/// Allows writes only while a claim holds. Each check reads the clock, so it closes on time even if tasks stall.
#[derive(Clone)]
pub(crate) struct Fence {
    state: watch::Sender<State>,
    refusal: &'static str,
}

#[derive(Clone, Copy)]
enum State {
    Open,
    OpenUntil(Instant),
    Closed,
}

impl State {
    fn is_open(self) -> bool {
        match self {
            Self::Open => true,
            Self::OpenUntil(deadline) => Instant::now() < deadline,
            Self::Closed => false,
        }
    }
}

impl Fence {
    /// With leader election (`elected`), the fence is closed until we win. Without, it is always open.
    pub fn new(elected: bool) -> Self {
        Self {
            state: watch::Sender::new(if elected { State::Closed } else { State::Open }),
            refusal: NOT_LEADING,
        }
    }

    pub fn of_partition(deadline: Instant) -> Self {
        Self { state: watch::Sender::new(State::OpenUntil(deadline)), refusal: NOT_HOLDING }
    }

    /// Has a partition's fence, if one is given, judge the writes that `work` sends.
    pub fn guard<F: Future>(fence: Option<Self>, work: F) -> impl Future<Output = F::Output> {
        match fence {
            Some(fence) => Either::Left(OF_PARTITION.scope(fence, work)),
            None => Either::Right(work),
        }
    }

    /// Whether the caller is a partition's sync.
    pub fn is_in_a_partition() -> bool {
        OF_PARTITION.try_with(|_| ()).is_ok()
    }

    /// Refuses writes while the fence is closed.
    pub fn layer(&self) -> Layer {
        let fence = self.clone();
        layers::from_fn(move |request, next| {
            let is_exempt =
                !layers::is_write(&request) || request.extensions().get::<Unfenced>().is_some();
            let fence = fence.clone();
            async move {
                // Read here, as only this block is sure to run in the caller's task.
                let fence = OF_PARTITION.try_with(Self::clone).unwrap_or(fence);
                let (mut sending, mut begun) = (pin!(next.send(request)), false);
                // Checked at each poll, since connecting takes time and the process may be frozen meanwhile.
                poll_fn(|cx| {
                    match (is_exempt || fence.is_open(), std::mem::replace(&mut begun, true)) {
                        (true, _) => sending.as_mut().poll(cx),
                        (false, false) => Poll::Ready(Err(ApiError::not_sent(fence.refusal))),
                        (false, true) => Poll::Ready(Err(ApiError::abandoned(fence.refusal))),
                    }
                })
                .await
            }
        })
    }

    pub fn is_open(&self) -> bool {
        self.state.borrow().is_open()
    }

    /// Waits until it is closed, and returns the reason to give.
    pub async fn closed(&self) -> &'static str {
        let mut changes = self.state.subscribe();
        loop {
            let state = *changes.borrow_and_update();
            match state {
                _ if !state.is_open() => return self.refusal,
                State::OpenUntil(deadline) => drop(timeout_at(deadline, changes.changed()).await),
                _ => drop(changes.changed().await),
            }
        }
    }

    /// Whether the deadline passed more than `margin` ago without the elector closing the fence, so it must be stuck.
    pub fn is_overdue(&self, margin: std::time::Duration) -> bool {
        matches!(*self.state.borrow(), State::OpenUntil(deadline) if deadline.elapsed() > margin)
    }

    pub fn open_until(&self, deadline: Instant) {
        self.state.send_replace(State::OpenUntil(deadline));
    }

    /// Moves the deadline, unless it has passed. Returns whether the fence is open.
    pub fn extend(&self, deadline: Instant) -> bool {
        // Only an earlier deadline need wake those who wait.
        self.state.send_if_modified(|state| match state {
            State::OpenUntil(old) if Instant::now() < *old => {
                deadline < std::mem::replace(old, deadline)
            }
            _ => false,
        });
        self.is_open()
    }

    pub fn close(&self) {
        self.state.send_replace(State::Closed);
    }
}
