use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Says whether this process may start a write. It closes by the clock, with no task's help.
#[derive(Clone)]
pub(crate) struct Fence(Arc<Mutex<State>>);

#[derive(Clone, Copy)]
enum State {
    Open,
    OpenUntil(Instant),
    Closed,
}

impl Fence {
    /// Closed until an election is won; without an election, always open.
    pub fn new(elected: bool) -> Self {
        Self(Arc::new(Mutex::new(if elected { State::Closed } else { State::Open })))
    }

    pub fn is_open(&self) -> bool {
        match *self.0.lock() {
            State::Open => true,
            State::OpenUntil(deadline) => Instant::now() < deadline,
            State::Closed => false,
        }
    }

    /// Whether the elector should have given up more than `margin` ago, and so must be stuck.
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
