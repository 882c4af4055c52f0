//! Hands events to handlers, one at a time and in the order of the changes.

use std::{
    cell::RefCell,
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    vec,
};

use parking_lot::{Mutex, ReentrantMutex};
use prometheus::IntCounter;
use tokio::task::yield_now;
use watchkeep_client::Kind;

use super::Backlog;
use crate::{
    diagnostics::ignore_panic,
    store::{Notification, Notifications},
};

pub(crate) struct Handler {
    call: Box<dyn Fn(&Notification) + Send + Sync>,
    removed: AtomicBool,
}

impl Handler {
    pub fn new(call: impl Fn(&Notification) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { call: Box::new(call), removed: AtomicBool::new(false) })
    }
}

/// How many events are delivered before other tasks get a turn.
pub(crate) const BATCH: usize = 128;

type Handlers = Arc<Vec<Arc<Handler>>>;
type Undelivered = RefCell<VecDeque<(Handlers, vec::IntoIter<Notification>)>>;

pub(crate) struct Dispatcher {
    /// Locked from a change to the cache until the handlers have seen it, which keeps events in order. The cache itself
    /// is unlocked by then, so handlers can read it. Events that a handler causes are queued here.
    undelivered: ReentrantMutex<Undelivered>,
    handlers: Mutex<Handlers>,
    /// The backlogs of the handlers that feed a `Subscription`.
    pub backlogs: Mutex<Vec<Weak<Mutex<Backlog>>>>,
    kind: Kind,
    panics: IntCounter,
}

impl Dispatcher {
    pub fn new(kind: Kind, panics: IntCounter) -> Self {
        let (undelivered, handlers, backlogs) = Default::default();
        Self { undelivered, handlers, backlogs, kind, panics }
    }

    pub fn len(&self) -> usize {
        self.handlers.lock().len()
    }

    /// Runs `change`, and delivers its events to every handler.
    pub fn broadcast(&self, change: impl FnOnce(&mut Notifications)) {
        self.in_order(usize::MAX, || self.for_all(change));
    }

    /// As [`broadcast`](Self::broadcast), for a change with many events: other tasks run between batches.
    pub async fn broadcast_in_batches(&self, change: impl FnOnce(&mut Notifications)) {
        let mut more = self.in_order(BATCH, || self.for_all(change));
        while more {
            yield_now().await;
            more = self.deliver_waiting(&self.undelivered.lock(), BATCH);
        }
    }

    fn for_all(&self, change: impl FnOnce(&mut Notifications)) -> (Handlers, Notifications) {
        let mut notifications = Notifications::new();
        change(&mut notifications);
        (self.handlers.lock().clone(), notifications)
    }

    /// Runs `read`, and delivers its events to one handler.
    pub fn send_to(&self, handler: &Arc<Handler>, read: impl FnOnce() -> Notifications) {
        self.in_order(usize::MAX, || (Arc::new(vec![handler.clone()]), read()));
    }

    /// Adds a handler and delivers the events of `replay` to it. The cache cannot change between the two.
    pub fn add(&self, handler: &Arc<Handler>, replay: impl FnOnce() -> Notifications) {
        self.send_to(handler, || {
            Arc::make_mut(&mut self.handlers.lock()).push(handler.clone());
            replay()
        });
    }

    pub fn remove(&self, handler: &Arc<Handler>) {
        handler.removed.store(true, Ordering::Release);
        Arc::make_mut(&mut self.handlers.lock()).retain(|other| !Arc::ptr_eq(other, handler));
    }

    /// Queues the events of `step`, and delivers at most `limit`. Returns whether the caller must deliver more.
    fn in_order(&self, limit: usize, step: impl FnOnce() -> (Handlers, Notifications)) -> bool {
        let within_a_handler = self.undelivered.is_owned_by_current_thread();
        let undelivered = self.undelivered.lock();
        let (handlers, notifications) = step();
        undelivered.borrow_mut().push_back((handlers, notifications.into_iter()));
        !within_a_handler && self.deliver_waiting(&undelivered, limit)
    }

    fn deliver_waiting(&self, undelivered: &Undelivered, mut limit: usize) -> bool {
        loop {
            let Some((handlers, mut notifications)) = undelivered.borrow_mut().pop_front() else {
                return false;
            };
            let count = notifications.len().min(limit);
            // Consume each event, so that an old version is freed before the next is delivered.
            notifications
                .by_ref()
                .take(count)
                .for_each(|notification| self.deliver(&handlers, notification));
            limit -= count;
            if notifications.len() > 0 {
                undelivered.borrow_mut().push_front((handlers, notifications));
                return true;
            }
        }
    }

    fn deliver(&self, handlers: &Handlers, notification: Notification) {
        for handler in handlers.iter().filter(|handler| !handler.removed.load(Ordering::Acquire)) {
            if catch_unwind(AssertUnwindSafe(|| (handler.call)(&notification))).is_err() {
                self.panics.inc();
                let (kind, key) = (&self.kind, &notification.key);
                ignore_panic(|| tracing::error!(%kind, ?key, "an event handler panicked"));
            }
        }
    }
}
