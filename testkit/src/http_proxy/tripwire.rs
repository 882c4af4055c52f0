//! Lets a chosen write be the last that the servers take from a controller.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Seen;

/// A write, told apart in a way that holds from run to run. Names may be generated, and writes to
/// different kinds may race, so neither its path nor its place among all writes would do.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Write {
    method: String,
    /// With the subresource, if any.
    resource: Vec<String>,
    /// How many such writes came before it.
    earlier: usize,
}

/// Shared by the proxies of one run, so that it covers writes to several clusters.
#[derive(Debug, Default)]
pub(crate) struct Tripwire {
    state: Mutex<State>,
    /// Fires when the server has answered the fatal write.
    pub tripped: CancellationToken,
}

#[derive(Debug, Default)]
struct State {
    /// `None` when disarmed.
    fatal: Option<Write>,
    writes: Vec<Write>,
    /// The fatal write's method and path, once it has been sent.
    sent: Option<String>,
}

#[derive(PartialEq)]
pub(super) enum Fate {
    Served,
    /// The server takes it, and the sender never learns.
    Fatal,
    /// Its sender counts as dead already.
    Lost,
}

fn resource_of(path: &str) -> Vec<String> {
    let segments = Vec::from_iter(path.split('/').skip(1));
    let scoped = match &*segments {
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
        other => other,
    };
    let unscoped = match scoped {
        ["namespaces", _, rest @ ..] if !rest.is_empty() => rest,
        other => other,
    };
    unscoped.iter().step_by(2).map(|&segment| segment.into()).collect()
}

impl Tripwire {
    pub fn at(fatal: Option<Write>) -> Self {
        Self { state: Mutex::new(State { fatal, ..State::default() }), ..Self::default() }
    }

    pub(super) fn judge(&self, request: &Seen) -> Fate {
        let mut state = self.state.lock();
        if !request.is_write() {
            return Fate::Served;
        }
        if state.fatal.is_some() && state.sent.is_some() {
            return Fate::Lost;
        }
        let (method, resource) = (request.method.clone(), resource_of(&request.path));
        let alike = |other: &&Write| other.method == method && other.resource == resource;
        let write = Write { earlier: state.writes.iter().filter(alike).count(), method, resource };
        let is_fatal = state.fatal.as_ref() == Some(&write);
        state.writes.push(write);
        if !is_fatal {
            return Fate::Served;
        }
        state.sent = Some(format!("{} {}", request.method, request.path));
        Fate::Fatal
    }

    /// Serves all writes from now on. Returns the fatal one, if it had been sent.
    pub fn disarm(&self) -> Option<String> {
        let mut state = self.state.lock();
        state.fatal = None;
        state.sent.clone()
    }

    pub fn writes(&self) -> Vec<Write> {
        self.state.lock().writes.clone()
    }
}
