//! The events that a stream has not read yet, merged by key.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    task::Waker,
};

use watchkeep_client::Key;

use super::filter::Unreadables;
use crate::{Event, store::Version};

type AnyEvent = Event<Version>;

#[derive(Default)]
pub(crate) struct Backlog {
    /// Ordered by when each key's oldest unread change arrived.
    line: BTreeMap<u64, Pending>,
    places: HashMap<Key, u64>,
    arrivals: u64,
    unreadables: Unreadables,
    pub reader: Option<Waker>,
}

/// The unread events of one key. At least one of the two is set.
struct Pending {
    key: Key,
    /// The deletion of the object that the reader last saw under this key.
    gone: Option<AnyEvent>,
    /// The merged changes to the object that has this key now.
    current: Option<AnyEvent>,
}

/// The readable version that the reader had before `event`.
fn version_before(event: &AnyEvent) -> Option<Arc<Version>> {
    match event {
        Event::Added { .. } => None,
        other => other.objects().next().cloned(),
    }
}

fn merge(earlier: AnyEvent, later: AnyEvent) -> AnyEvent {
    let before = version_before(&earlier);
    match later {
        Event::Resynced { .. } => earlier,
        Event::Unreadable { error, .. } => Event::Unreadable { error, last: before },
        Event::Added { object: new, .. } | Event::Updated { new, .. } => match before {
            Some(old) => Event::Updated { old, new },
            None => Event::Added { object: new, initial: false },
        },
        deleted => deleted,
    }
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.line.len()
    }

    pub fn push(&mut self, key: &Key, event: AnyEvent) {
        self.arrivals += 1;
        let place = *self.places.entry(key.clone()).or_insert(self.arrivals);
        let empty = || Pending { key: key.clone(), gone: None, current: None };
        let pending = self.line.entry(place).or_insert_with(empty);
        let earlier = pending.current.take();
        if !matches!(event, Event::Deleted { .. } | Event::UnreadableDeleted { .. }) {
            pending.current = Some(match earlier {
                Some(earlier) => merge(earlier, event),
                None => event,
            });
            return;
        }
        let known = earlier.is_none_or(|earlier| version_before(&earlier).is_some())
            || self.unreadables.contains(key);
        if pending.gone.is_none() {
            if known {
                pending.gone = Some(event);
            } else {
                self.line.remove(&place);
                self.places.remove(key);
            }
        }
    }

    pub fn pop(&mut self) -> Option<AnyEvent> {
        let mut first = self.line.first_entry()?;
        let pending = first.get_mut();
        let event = pending.gone.take().or_else(|| pending.current.take())?;
        let event = self.unreadables.record(&pending.key, event);
        if pending.current.is_none() {
            self.places.remove(&first.remove().key);
        }
        Some(event)
    }
}
