//! Lets a chosen write be the last that the servers take from a controller.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Seen;

/// Shared by the proxies of one run, so that writes to several clusters make one sequence.
#[derive(Debug, Default)]
pub(crate) struct Tripwire {
    state: Mutex<State>,
    /// Fires when the server has answered the fatal write.
    pub tripped: CancellationToken,
}

#[derive(Debug, Default)]
struct State {
    /// Counted from 1. `None` when disarmed.
    fatal: Option<usize>,
    writes: Vec<String>,
}

#[derive(PartialEq)]
pub(super) enum Fate {
    Served,
    /// The server takes it, and the sender never learns.
    Fatal,
    /// Its sender counts as dead already.
    Lost,
}

impl Tripwire {
    pub fn at(fatal: Option<usize>) -> Self {
        Self { state: Mutex::new(State { fatal, writes: Vec::new() }), ..Self::default() }
    }

    pub(super) fn judge(&self, request: &Seen) -> Fate {
        let mut state = self.state.lock();
        if request.method == "GET" {
            return Fate::Served;
        }
        if state.fatal == Some(state.writes.len()) {
            return Fate::Lost;
        }
        state.writes.push(format!("{} {}", request.method, request.path));
        if state.fatal == Some(state.writes.len()) { Fate::Fatal } else { Fate::Served }
    }

    /// Serves all writes from now on. Returns whether the fatal one had been sent.
    pub fn disarm(&self) -> bool {
        let mut state = self.state.lock();
        state.fatal.take() == Some(state.writes.len())
    }

    pub fn writes(&self) -> Vec<String> {
        self.state.lock().writes.clone()
    }
}
