//! Locking and waiting around the queue's state.
//!
//! No task fires deadlines. Every access first adds the keys that have fallen due, so nobody can see one that is late.
//! That leaves only blocked getters to be told, and one of them at a time keeps the timer for all.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use crate::clock::{Clock, Moment};
use crate::keys::Id;
use crate::metrics::Source;
use crate::state::{Lane, State};
use crate::stats::Reading;

pub(crate) struct Shared<K> {
    state: Mutex<State<K>>,
    clock: Clock,
    pub lanes: bool,
    /// Notified once for each key that joins a line. A getter that is dropped passes its notification on.
    getters: Notify,
    /// Locked by the blocked getter that keeps the timer.
    timekeeper: tokio::sync::Mutex<()>,
    timer: Notify,
    drains: Notify,
    /// The number of plain shutdowns. Each releases the drains that began before it.
    shutdowns: AtomicU64,
}

impl<K> Shared<K> {
    pub fn new(lanes: bool) -> Self {
        Self {
            state: Mutex::new(State::new()),
            clock: Clock::new(),
            lanes,
            getters: Notify::new(),
            timekeeper: tokio::sync::Mutex::new(()),
            timer: Notify::new(),
            drains: Notify::new(),
            shutdowns: AtomicU64::new(0),
        }
    }

    /// Runs `access` on the up-to-date state, then wakes whoever is affected.
    pub fn with<T>(&self, access: impl FnOnce(&mut State<K>, Moment) -> T) -> T {
        // Read outside the lock to keep it short. The state tolerates times that arrive slightly out of order.
        let now = self.clock.now();
        let mut state = self.state.lock();
        state.catch_up(now);
        let result = access(&mut state, now);
        let wake = state.take_wake();
        let getters = wake.getters.min(state.len());
        drop(state);

        for _ in 0..getters {
            // Newest first, so that the timekeeper, which is the oldest, rarely has to hand over.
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
                // Listen before looking, or a key that arrives in between would be missed.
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
            never = self.keep_time() => match never {},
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

    /// Waits for its turn, then touches the state at each deadline until it is dropped.
    async fn keep_time(&self) -> Infallible {
        let _turn = self.timekeeper.lock().await;
        loop {
            let moved = self.timer.notified();
            match self.with(|state, _| state.next_deadline()).and_then(|at| self.clock.instant(at))
            {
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

impl<K: Send> Source for Shared<K> {
    fn read(&self) -> Reading {
        self.with(|state, now| state.reading(self.lanes, now))
    }
}
