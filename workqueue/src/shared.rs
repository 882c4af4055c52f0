//! Locking and waiting around the queue's state.
//!
//! There is no background task for delays. Instead, every access first adds the keys that are due. Only callers that
//! are blocked in `get` then need a timer, and one of them at a time runs it for all.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::keys::Id;
use crate::metrics::{Gauged, Reading, Series};
use crate::state::{Lane, State};

pub(crate) struct Shared<K> {
    state: Mutex<State<K>>,
    pub lanes: bool,
    /// Notified once for each key that becomes deliverable. A `get` that is dropped passes its notification on.
    getters: Notify,
    /// Held by the blocked `get` that runs the timer.
    timer_lock: tokio::sync::Mutex<()>,
    timer: Notify,
    drains: Notify,
    /// Counts the calls of `shut_down`. Each call ends the wait of the drains that began before it.
    shutdowns: AtomicU64,
}

impl<K> Shared<K> {
    pub fn new(lanes: bool, series: Option<Series>) -> Self {
        Self {
            state: Mutex::new(State::new(series)),
            lanes,
            getters: Notify::new(),
            timer_lock: tokio::sync::Mutex::new(()),
            timer: Notify::new(),
            drains: Notify::new(),
            shutdowns: AtomicU64::new(0),
        }
    }

    /// Adds the keys that are due, runs `access`, then wakes the tasks that the changes affect.
    pub fn with<T>(&self, access: impl FnOnce(&mut State<K>, Instant) -> T) -> T {
        // Read before locking, to hold the lock briefly. The state tolerates times that are slightly out of order.
        let now = Instant::now();
        let mut state = self.state.lock();
        state.add_due_keys(now);
        let result = access(&mut state, now);
        let wake = state.take_wake();
        let getters = wake.getters.min(state.len());
        drop(state);

        for _ in 0..getters {
            // Wake the newest `get` first: the oldest runs the timer, and would have to hand that over.
            self.getters.notify_last();
        }
        if wake.timer {
            self.timer.notify_one();
        }
        if wake.drains {
            self.drains.notify_waiters();
        }
        result
    }

    pub async fn take(&self) -> Option<(K, Id, Lane)>
    where
        K: Clone,
    {
        // A worker whose queue is never empty must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        if let Poll::Ready(taken) = self.try_take() {
            return taken;
        }
        let wait = async {
            loop {
                let mut woken = pin!(self.getters.notified());
                // Register before checking, or a key that arrives in between would be missed.
                woken.as_mut().enable();
                if let Poll::Ready(taken) = self.try_take() {
                    return taken;
                }
                woken.await;
            }
        };
        tokio::select! {
            biased;
            taken = wait => taken,
            never = self.run_timer() => match never {},
        }
    }

    fn try_take(&self) -> Poll<Option<(K, Id, Lane)>>
    where
        K: Clone,
    {
        self.with(|state, now| match state.take(now) {
            None if !state.shutting_down() => Poll::Pending,
            taken => Poll::Ready(taken),
        })
    }

    /// Runs the timer once no other `get` does: at each deadline it accesses the state, which adds the due keys.
    async fn run_timer(&self) -> Infallible {
        let _turn = self.timer_lock.lock().await;
        loop {
            let moved = self.timer.notified();
            match self.with(|state, _| state.next_deadline()) {
                Some(deadline) => _ = timeout_at(deadline, moved).await,
                None => moved.await,
            }
        }
    }

    fn close(&self) {
        self.with(|state, _| state.shut_down());
        self.getters.notify_waiters();
    }

    pub fn shut_down(&self) {
        self.close();
        self.shutdowns.fetch_add(1, Ordering::SeqCst);
        self.drains.notify_waiters();
    }

    pub async fn shut_down_with_drain(&self) {
        let shutdowns = self.shutdowns.load(Ordering::SeqCst);
        self.close();
        loop {
            let changed = self.drains.notified();
            if self.shutdowns.load(Ordering::SeqCst) != shutdowns
                || !self.with(|state, _| state.is_working())
            {
                return;
            }
            changed.await;
        }
    }
}

impl<K: Send> Gauged for Shared<K> {
    fn read(&self) -> Reading {
        self.with(|state, now| state.reading(self.lanes, now))
    }
}
