//! Hands events to handlers, one at a time and in the order of the changes.

use std::{
    cell::RefCell,
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::{Mutex, ReentrantMutex};
use prometheus::IntCounter;

use crate::{
    cache::{Notice, Notices},
    kind::Kind,
};

pub(crate) struct Handler {
    call: Box<dyn Fn(&mut Notice) + Send + Sync>,
    removed: AtomicBool,
}

impl Handler {
    pub fn new(call: impl Fn(&mut Notice) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { call: Box::new(call), removed: AtomicBool::new(false) })
    }
}

type Audience = Arc<Vec<Arc<Handler>>>;

pub(crate) struct Dispatcher {
    /// Held from a change to the cache until all handlers have seen it, which orders events. The cache's
    /// own lock is free by then, so handlers can read. What a handler itself causes waits here in line.
    outbox: ReentrantMutex<RefCell<VecDeque<(Audience, Notices)>>>,
    handlers: Mutex<Audience>,
    kind: Kind,
    panics: IntCounter,
}

impl Dispatcher {
    pub fn new(kind: Kind, panics: IntCounter) -> Self {
        Self { outbox: ReentrantMutex::default(), handlers: Mutex::default(), kind, panics }
    }

    pub fn len(&self) -> usize {
        self.handlers.lock().len()
    }

    /// Tells every handler what `change` did.
    pub fn broadcast(&self, change: impl FnOnce(&mut Notices)) {
        self.in_order(|| {
            let mut notices = Notices::new();
            change(&mut notices);
            (self.handlers.lock().clone(), notices)
        });
    }

    /// Tells one handler what `read` finds.
    pub fn tell(&self, handler: &Arc<Handler>, read: impl FnOnce() -> Notices) {
        self.in_order(|| (Arc::new(vec![handler.clone()]), read()));
    }

    /// Adds a handler, with no change between `replay` and its first event.
    pub fn add(&self, handler: &Arc<Handler>, replay: impl FnOnce() -> Notices) {
        self.tell(handler, || {
            Arc::make_mut(&mut self.handlers.lock()).push(handler.clone());
            replay()
        });
    }

    pub fn remove(&self, handler: &Arc<Handler>) {
        handler.removed.store(true, Ordering::Release);
        Arc::make_mut(&mut self.handlers.lock()).retain(|other| !Arc::ptr_eq(other, handler));
    }

    fn in_order(&self, step: impl FnOnce() -> (Audience, Notices)) {
        let within_a_handler = self.outbox.is_owned_by_current_thread();
        let outbox = self.outbox.lock();
        let mut next = Some(step());
        if within_a_handler {
            return outbox.borrow_mut().extend(next);
        }
        while let Some((audience, notices)) = next {
            // By value, so that what was decoded for one event is freed before the next.
            notices.into_iter().for_each(|notice| self.deliver(&audience, notice));
            next = outbox.borrow_mut().pop_front();
        }
    }

    fn deliver(&self, audience: &Audience, mut notice: Notice) {
        for handler in audience.iter().filter(|handler| !handler.removed.load(Ordering::Acquire)) {
            if catch_unwind(AssertUnwindSafe(|| (handler.call)(&mut notice))).is_err() {
                self.panics.inc();
                tracing::error!(kind = %self.kind, key = ?notice.key, "an event handler panicked");
            }
        }
    }
}
