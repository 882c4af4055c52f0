//! Applies one subscriber's filters and predicates, and keeps its events consistent with those that it got before.

use std::{collections::HashMap, sync::Arc};

use watchkeep_client::{Key, Object, Unreadable};

use crate::{
    Event,
    store::{Notification, Store, Version},
};

type AnyEvent = Event<Version>;
pub(crate) type Predicate<K> = Arc<dyn Fn(&K, &K) -> bool + Send + Sync>;
pub(crate) type Filter<K> = Arc<dyn Fn(&K) -> bool + Send + Sync>;

/// The objects whose latest event to a subscriber was `Unreadable`. The version before may be one that this subscriber
/// never saw: it subscribed later, filtered that version out, or had it merged in its backlog.
#[derive(Default)]
pub(crate) struct Unreadables(HashMap<Key, LastDelivered>);

struct LastDelivered {
    error: Unreadable,
    /// The last readable version that the subscriber was given.
    last: Option<Arc<Version>>,
}

impl Unreadables {
    pub fn contains(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    /// Turns a cache's event into one whose versions are all readable.
    fn checked(
        &self,
        Notification { key, event }: &Notification,
        store: &Store,
    ) -> Option<AnyEvent> {
        let or_last = |version: &Arc<Version>| match store.check(version) {
            Ok(()) => Ok(version.clone()),
            Err(error) => self.0.get(key).and_then(|heard| heard.last.clone()).ok_or(error),
        };
        Some(match event.clone() {
            Event::Added { object, initial } => match store.check(&object) {
                Ok(()) => Event::Added { object, initial },
                Err(error) => Event::Unreadable { error, last: None },
            },
            Event::Updated { old, new } => match (or_last(&old).ok(), store.check(&new)) {
                (Some(old), Ok(())) => Event::Updated { old, new },
                (None, Ok(())) => Event::Added { object: new, initial: false },
                (last, Err(error)) => Event::Unreadable { error, last },
            },
            Event::Deleted { object, tombstone } => match or_last(&object) {
                Ok(object) => Event::Deleted { object, tombstone },
                Err(error) => Event::UnreadableDeleted { error },
            },
            resync if resync.objects().all(|object| store.check(object).is_ok()) => resync,
            _ => return None,
        })
    }

    /// Records an event for the subscriber, and replaces the old version in it with the one that the subscriber saw.
    pub fn record(&mut self, key: &Key, event: AnyEvent) -> AnyEvent {
        match (event, self.0.remove(key)) {
            (Event::Unreadable { error, last }, heard) => {
                let last = heard.map_or(last, |heard| heard.last);
                self.0.insert(
                    key.clone(),
                    LastDelivered { error: error.clone(), last: last.clone() },
                );
                Event::Unreadable { error, last }
            }
            (Event::Updated { new, .. }, Some(heard)) => match heard.last {
                Some(old) => Event::Updated { old, new },
                None => Event::Added { object: new, initial: false },
            },
            (Event::Deleted { .. }, Some(LastDelivered { error, last: None })) => {
                Event::UnreadableDeleted { error }
            }
            (event, _) => event,
        }
    }
}

pub(crate) struct SubscriberFilter<K> {
    pub predicates: Vec<Predicate<K>>,
    pub filters: Vec<Filter<K>>,
    unreadables: Unreadables,
}

impl<K> Default for SubscriberFilter<K> {
    fn default() -> Self {
        Self { predicates: Vec::new(), filters: Vec::new(), unreadables: Unreadables::default() }
    }
}

/// The same tests, for a subscriber that has had no event yet.
impl<K> Clone for SubscriberFilter<K> {
    fn clone(&self) -> Self {
        Self {
            predicates: self.predicates.clone(),
            filters: self.filters.clone(),
            ..Self::default()
        }
    }
}

impl<K: Object> SubscriberFilter<K> {
    /// Decodes an object only if it never has been, or if a filter or a predicate needs it.
    pub fn apply(&mut self, notification: &Notification, store: &Store) -> Option<AnyEvent> {
        let key = &notification.key;
        let open = |version: &Arc<Version>| store.open::<K>(version).ok();
        let shown = |version: &Arc<Version>| {
            self.filters.iter().all(|filter| open(version).is_none_or(|object| filter(&object)))
        };
        // After an `Unreadable` event, the subscriber gets the key's next change whatever its filters say.
        let was_unreadable = self.unreadables.contains(key);
        let gone = |object| Event::Deleted { object, tombstone: false };
        let event = match self.unreadables.checked(notification, store)? {
            Event::Updated { old, new } => match (was_unreadable || shown(&old), shown(&new)) {
                (true, true) => {
                    let passes = |test: &Predicate<K>| {
                        open(&old).zip(open(&new)).is_none_or(|(old, new)| test(&old, &new))
                    };
                    let wanted = was_unreadable
                        || self.predicates.is_empty()
                        || self.predicates.iter().any(passes);
                    wanted.then_some(Event::Updated { old, new })?
                }
                (false, true) => Event::Added { object: new, initial: false },
                (true, false) => gone(old),
                (false, false) => return None,
            },
            // Always delivered, as the filters cannot be run on an object that cannot be decoded.
            Event::Unreadable { error, last } => {
                Event::Unreadable { error, last: last.filter(shown) }
            }
            other if other.objects().all(shown) => other,
            Event::Added { object, .. } if was_unreadable => gone(object),
            other => was_unreadable.then_some(other)?,
        };
        Some(self.unreadables.record(key, event))
    }
}
