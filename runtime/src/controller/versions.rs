use std::collections::BTreeMap;

use futures::{Stream, stream};
use tokio::sync::watch;

/// The versions of an operator's operands, by name. Clones share them.
///
/// Pass [`changes`](Self::changes) to [`Controller::triggered_by`](crate::Controller::triggered_by), and
/// every `set` is followed by a sync that sees it.
#[derive(Clone, Debug, Default)]
pub struct Versions(watch::Sender<BTreeMap<String, String>>);

impl Versions {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores a version and notifies every subscriber, even if it is the same. It never blocks.
    pub fn set(&self, operand: &str, version: &str) {
        self.0.send_modify(|versions| drop(versions.insert(operand.into(), version.into())));
    }

    /// An operand's version, if one was set.
    pub fn get(&self, operand: &str) -> Option<String> {
        self.0.borrow().get(operand).cloned()
    }

    /// Yields at once, and again after each `set`. Several calls of `set` between two reads yield one item.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        let mut changes = self.0.subscribe();
        changes.mark_changed();
        stream::unfold(changes, |mut changes| async {
            changes.changed().await.ok().map(|()| ((), changes))
        })
    }
}
