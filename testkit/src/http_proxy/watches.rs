//! Open watches, relayed event by event.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Match, Seen, answer::Chunks, framing::Framing, rules::Rules};
use crate::{DEADLINE, error::BoxError};

/// Per watch. Beyond it the server is held up, and may end the watch.
const HELD_EVENTS: usize = 100_000;

type Event = Result<Bytes, BoxError>;

#[derive(Default)]
pub(super) struct Watches(Mutex<Vec<Arc<Watch>>>);

struct Watch {
    request: Seen,
    framing: Framing,
    /// Weak, because the client's body ends when the last sender goes.
    client: mpsc::WeakSender<Event>,
    ended: CancellationToken,
}

impl Watches {
    /// Returns the body for the client.
    pub(super) fn relay(
        &self,
        request: Seen,
        framing: Framing,
        upstream: Chunks,
        rules: Rules,
    ) -> Chunks {
        let (client, mut events) = mpsc::channel(16);
        let watch = Arc::new(Watch {
            request,
            framing,
            client: client.downgrade(),
            ended: CancellationToken::new(),
        });
        let mut watches = self.0.lock();
        watches.retain(|watch| !watch.ended.is_cancelled());
        watches.push(watch.clone());
        tokio::spawn(async move {
            let (queue, mut queued) = mpsc::channel::<(Instant, Event)>(HELD_EVENTS);
            let deliver = async {
                let mut is_listing = watch.request.param("sendInitialEvents") == Some("true");
                while let Some((arrived, event)) = queued.recv().await {
                    rules.delay_event(&watch.request, arrived).await;
                    if is_listing {
                        is_listing = !event.as_ref().is_ok_and(|bytes| ends_the_list(bytes));
                    } else {
                        rules.hold_event(&watch.request).await;
                    }
                    let _ = client.send(event).await;
                }
            };
            tokio::select! {
                biased;
                () = watch.ended.cancelled() => {}
                () = client.closed() => {}
                _ = futures::future::join(split_events(upstream, framing, queue), deliver) => {}
            }
            watch.ended.cancel();
        });
        stream::poll_fn(move |context| events.poll_recv(context)).boxed()
    }

    pub(super) async fn inject(&self, watches: &Match, event: &[u8]) -> usize {
        let mut reached = 0;
        for watch in self.open(watches) {
            if let Some(client) = watch.client.upgrade()
                && let Ok(Ok(())) =
                    timeout(DEADLINE, client.send(Ok(watch.framing.frame(event)))).await
            {
                reached += 1;
            }
        }
        reached
    }

    pub(super) fn end(&self, watches: &Match) -> usize {
        let open = self.open(watches);
        open.iter().for_each(|watch| watch.ended.cancel());
        open.len()
    }

    pub(super) fn count(&self, watches: &Match) -> usize {
        self.open(watches).len()
    }

    fn open(&self, watches: &Match) -> Vec<Arc<Watch>> {
        self.0
            .lock()
            .iter()
            .filter(|watch| !watch.ended.is_cancelled() && watches.matches(&watch.request))
            .cloned()
            .collect()
    }
}

/// Whether this is the bookmark after a streaming list's objects, in either format.
fn ends_the_list(event: &[u8]) -> bool {
    const ANNOTATION: &[u8] = b"k8s.io/initial-events-end";
    event.windows(ANNOTATION.len()).any(|bytes| bytes == ANNOTATION)
}

/// Reads ahead of delivery, so that each event's delay counts from its own arrival.
async fn split_events(
    mut upstream: Chunks,
    framing: Framing,
    queue: mpsc::Sender<(Instant, Event)>,
) {
    // Holds one chunk and one event at most, whose size the server limits.
    let mut unsplit = BytesMut::new();
    while let Some(chunk) = upstream.next().await {
        let chunk = match chunk {
            Ok(chunk) => chunk,
            Err(error) => return drop(queue.send((Instant::now(), Err(error))).await),
        };
        unsplit.extend_from_slice(&chunk);
        while let Some(length) = framing.first_event(&unsplit) {
            let _ = queue.send((Instant::now(), Ok(unsplit.split_to(length).freeze()))).await;
        }
    }
}
