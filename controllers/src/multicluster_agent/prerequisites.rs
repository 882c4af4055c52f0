//! Holds an app config back until its Secrets and Components have been tried.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::item::Item;

/// The state of each Secret and Component that an app config names.
///
/// An app config checks and joins the waiters under one lock, and the end of an attempt takes the
/// waiters under the same. So it either finds the attempt over or is among those returned.
#[derive(Default)]
pub struct Prerequisites(Mutex<HashMap<Item, State>>);

enum State {
    AwaitedBy(HashSet<Item>),
    /// Whether or not it went well.
    Tried,
}

impl Prerequisites {
    /// Whether `app` must wait for `needed`. If so it is noted as waiting: queue `needed` next.
    pub fn must_wait(&self, app: &Item, needed: &Item) -> bool {
        let mut states = self.0.lock();
        match states.entry(needed.clone()).or_insert_with(|| State::AwaitedBy(HashSet::new())) {
            State::AwaitedBy(waiters) => {
                waiters.insert(app.clone());
                true
            }
            State::Tried => false,
        }
    }

    /// Notes the end of an attempt, and returns the app configs to queue.
    #[must_use]
    pub fn tried(&self, item: &Item) -> HashSet<Item> {
        waiters(self.0.lock().insert(item.clone(), State::Tried))
    }

    /// Forgets an item that seemed to have no users, and returns any that have come since, to queue.
    #[must_use]
    pub fn forget(&self, item: &Item) -> HashSet<Item> {
        waiters(self.0.lock().remove(item))
    }
}

fn waiters(state: Option<State>) -> HashSet<Item> {
    match state {
        Some(State::AwaitedBy(waiters)) => waiters,
        Some(State::Tried) | None => HashSet::new(),
    }
}

#[cfg(test)]
mod tests {
    use watchkeep::Key;

    use super::{super::item::Kind, *};

    #[test]
    fn every_app_config_that_was_told_to_wait_is_handed_back_once() {
        let item = |kind, name| Item { kind, key: Key::new("n", name) };
        let (secret, [a, b]) =
            (item(Kind::Secret, "s"), ["a", "b"].map(|n| item(Kind::AppConfig, n)));
        let prerequisites = Prerequisites::default();
        assert!(prerequisites.must_wait(&a, &secret) && prerequisites.must_wait(&b, &secret));
        assert_eq!(prerequisites.tried(&secret), [a.clone(), b.clone()].into());
        assert!(!prerequisites.must_wait(&a, &secret));
        assert!(
            prerequisites.tried(&secret).is_empty() && prerequisites.forget(&secret).is_empty()
        );

        assert!(prerequisites.must_wait(&b, &secret));
        assert_eq!(prerequisites.forget(&secret), [b].into());
        assert!(prerequisites.0.lock().is_empty());
    }
}
