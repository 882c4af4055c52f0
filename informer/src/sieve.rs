//! Fits events to what one subscriber wants, and to what it has been told before.

use std::{collections::HashMap, sync::Arc};

use crate::{
    Event, Key, Object, Unreadable,
    cache::{AnyObject, Notice},
    codec::Codec,
};

type AnyEvent = Event<AnyObject>;
pub(crate) type Predicate<K> = Box<dyn Fn(&K, &K) -> bool + Send + Sync>;
pub(crate) type Filter<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;

/// The objects that a subscriber last heard of as unreadable.
///
/// The cache may have a readable version of one that this subscriber never saw: it came late, filtered
/// that version out, or had it merged away.
#[derive(Default)]
pub(crate) struct Unreadables(HashMap<Key, Told>);

struct Told {
    error: Unreadable,
    /// The last readable version that it was given.
    last: Option<Arc<AnyObject>>,
}

impl Unreadables {
    pub fn contains(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    /// Records an event on its way to the subscriber, and makes its old version one that it has seen.
    pub fn retell(&mut self, key: &Key, event: AnyEvent) -> AnyEvent {
        match (event, self.0.remove(key)) {
            (Event::Unreadable { error, last }, told) => {
                let last = told.map_or(last, |told| told.last);
                self.0.insert(key.clone(), Told { error: error.clone(), last: last.clone() });
                Event::Unreadable { error, last }
            }
            (Event::Updated { new, .. }, Some(told)) => match told.last {
                Some(old) => Event::Updated { old, new },
                None => Event::Added { object: new, initial: false },
            },
            (Event::Deleted { .. }, Some(Told { error, last: None })) => {
                Event::UnreadableDeleted { error }
            }
            (event, _) => event,
        }
    }
}

pub(crate) struct Sieve<K> {
    pub predicates: Vec<Predicate<K>>,
    pub filters: Vec<Filter<K>>,
    unreadables: Unreadables,
}

impl<K> Default for Sieve<K> {
    fn default() -> Self {
        Self { predicates: Vec::new(), filters: Vec::new(), unreadables: Unreadables::default() }
    }
}

impl<K: Object> Sieve<K> {
    /// Decodes nothing unless a filter or a predicate has to look.
    pub fn sift(&mut self, notice: &mut Notice, codec: &Codec) -> Option<AnyEvent> {
        let Notice { key, event, opened } = notice;
        let mut open = |kept: &Arc<AnyObject>| codec.open_once::<K>(kept, opened).ok();
        let mut shown = |kept: &Arc<AnyObject>| {
            self.filters.iter().all(|filter| open(kept).is_none_or(|object| filter(&object)))
        };
        // Whoever heard that an object is unreadable hears how that ends, whatever it filters.
        let was_unreadable = self.unreadables.contains(key);
        let gone = |object| Event::Deleted { object, tombstone: false };
        let event = match event.clone() {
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
            // There is no telling whether the current version would pass.
            Event::Unreadable { error, last } => {
                Event::Unreadable { error, last: last.filter(shown) }
            }
            other if other.objects().all(&mut shown) => other,
            Event::Added { object, .. } if was_unreadable => gone(object),
            other => was_unreadable.then_some(other)?,
        };
        Some(self.unreadables.retell(key, event))
    }
}
