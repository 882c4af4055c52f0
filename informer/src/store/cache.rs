//! The cached objects and their indexes. Objects are held as `dyn Any`, and `Informer` restores their type, so that
//! little code is compiled again for each kind.

use std::{
    any::Any,
    cell::LazyCell,
    collections::{BTreeMap, HashSet},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use watchkeep_client::{Key, Unreadable};

use super::version::{AnyObject, Version};
use crate::Event;

pub(crate) type IndexId = u64;
/// What one index's function returned for one object.
pub(crate) type IndexValues = Box<dyn Any + Send + Sync>;
pub(crate) type Notifications = Vec<Notification>;

/// An add, update, resync or delete. Its versions may be unreadable, which each subscriber's filter finds out.
pub(crate) struct Notification {
    pub key: Key,
    pub event: Event<Version>,
}

/// A version on its way into the cache, with the results of the index functions.
pub(crate) struct Staged {
    pub version: Arc<Version>,
    pub indexed: Vec<(IndexId, Option<IndexValues>)>,
}

/// Runs with no cache locked, so it may read any cache. Returning `None` leaves the object out of the index.
pub(crate) type IndexFunction = Arc<dyn Fn(&Key, &AnyObject) -> Option<IndexValues> + Send + Sync>;

pub(crate) trait Indexer: Any + Send + Sync {
    fn function(&self) -> IndexFunction;

    /// Replaces the values under which `key` is indexed.
    fn set_values(&mut self, key: &Key, values: Option<IndexValues>);
}

#[derive(Default)]
pub(crate) struct Cache {
    entries: BTreeMap<Key, Arc<Version>>,
    /// The entries that are known to be unreadable. Shared with listings, and copied only if it changes while a listing exists.
    unreadable: Arc<BTreeMap<Key, Unreadable>>,
    pub indexes: BTreeMap<IndexId, Box<dyn Indexer>>,
}

fn within<'a, V>(
    map: &'a BTreeMap<Key, V>,
    namespace: Option<&'a str>,
) -> impl Iterator<Item = (&'a Key, &'a V)> {
    let first = Key::new(namespace.unwrap_or(""), "");
    map.range(first..)
        .take_while(move |(key, _)| namespace.is_none() || key.namespace() == namespace)
}

impl Cache {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, key: &Key) -> Result<Option<&Arc<Version>>, Unreadable> {
        match self.unreadable.get(key) {
            Some(error) => Err(error.clone()),
            None => Ok(self.entries.get(key)),
        }
    }

    /// Drops the namespace from `key` if the kind is cluster-scoped, as kubectl does.
    pub fn resolve(&self, key: &Key) -> Key {
        // Either all keys of a kind have a namespace or none does, so checking the first is enough.
        let first = self.entries.first_key_value();
        match key.namespace().and(first) {
            Some((first, _)) if first.namespace().is_none() => Key::named(key.name()),
            _ => key.clone(),
        }
    }

    /// Also returns the stored key, so that the caller can share its allocation.
    pub fn version(&self, key: &Key) -> Option<(&Key, &Arc<Version>)> {
        self.entries.get_key_value(key)
    }

    pub fn keys<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Key> {
        within(&self.entries, namespace).map(|(key, _)| key)
    }

    /// The versions that are not known to be unreadable.
    pub fn readable<'a>(
        &'a self,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a Key, &'a Arc<Version>)> {
        within(&self.entries, namespace).filter(|(key, _)| !self.unreadable.contains_key(key))
    }

    pub fn unreadable<'a>(
        &'a self,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a Key, &'a Unreadable)> {
        within(&self.unreadable, namespace)
    }

    pub fn all_unreadable(&self) -> Arc<BTreeMap<Key, Unreadable>> {
        self.unreadable.clone()
    }

    /// The initial events for a new subscriber: at most `count`, for the keys that follow `after`.
    pub fn replay(&self, after: Option<&Key>, count: usize) -> Notifications {
        let rest = self.entries.range::<Key, _>((after.map_or(Unbounded, Excluded), Unbounded));
        let replay = |(key, version): (&Key, &Arc<Version>)| Notification {
            key: key.clone(),
            event: Event::Added { object: version.clone(), initial: true },
        };
        rest.take(count).map(replay).collect()
    }

    pub fn resync(&self, key: Key) -> Option<Notification> {
        let object = self.get(&key).ok()??.clone();
        Some(Notification { key, event: Event::Resynced { object } })
    }

    pub fn put(
        &mut self,
        key: Key,
        Staged { version, indexed }: Staged,
        initial: bool,
        notifications: &mut Notifications,
    ) {
        let key = match self.version(&key) {
            None => key,
            Some((_, old)) if old.id.uid() != version.id.uid() => {
                self.remove(&key, None, notifications);
                key
            }
            // Reuse the stored key, so that indexes and backlogs share its allocation.
            Some((stored, _)) => stored.clone(),
        };
        self.set_values(&key, indexed);
        self.set_unreadable(&key, version.outcome().and_then(Result::err));
        let event = match self.entries.insert(key.clone(), version.clone()) {
            Some(old) => Event::Updated { old, new: version },
            None => Event::Added { object: version, initial },
        };
        notifications.push(Notification { key, event });
    }

    /// `final_state` is the object in the server's delete event. Without one, the event is a tombstone.
    pub fn remove(
        &mut self,
        key: &Key,
        final_state: Option<Arc<Version>>,
        notifications: &mut Notifications,
    ) {
        let (cached, tombstone) = (self.entries.remove(key), final_state.is_none());
        self.set_unreadable(key, None);
        self.set_values(key, Vec::new());
        let readable = final_state.clone().filter(|last| matches!(last.outcome(), Some(Ok(()))));
        let deleted = readable.or(cached).or(final_state);
        notifications.extend(deleted.map(|object| Notification {
            key: key.clone(),
            event: Event::Deleted { object, tombstone },
        }));
    }

    /// Removes the objects that are not in `present` from one namespace or from all, and emits tombstones for them.
    pub fn retain<'a>(
        &mut self,
        namespace: Option<&str>,
        present: impl IntoIterator<Item = &'a Key>,
        notifications: &mut Notifications,
    ) {
        let present = LazyCell::new(|| HashSet::<&Key>::from_iter(present));
        let gone = self.keys(namespace).filter(|key| !present.contains(key));
        for key in Vec::from_iter(gone.cloned()) {
            self.remove(&key, None, notifications);
        }
    }

    /// Notes that a version could not be decoded, unless it has been replaced meanwhile.
    pub fn found_unreadable(&mut self, version: &Arc<Version>, error: &Unreadable) {
        let key = error.key();
        if self.entries.get(&key).is_some_and(|cached| Arc::ptr_eq(cached, version)) {
            self.set_unreadable(&key, Some(error.clone()));
        }
    }

    fn set_unreadable(&mut self, key: &Key, error: Option<Unreadable>) {
        if let Some(error) = error {
            Arc::make_mut(&mut self.unreadable).insert(key.clone(), error);
        } else if self.unreadable.contains_key(key) {
            Arc::make_mut(&mut self.unreadable).remove(key);
        }
    }

    fn set_values(&mut self, key: &Key, mut indexed: Vec<(IndexId, Option<IndexValues>)>) {
        for (id, index) in &mut self.indexes {
            let values = indexed.iter_mut().find(|(other, _)| other == id);
            index.set_values(key, values.and_then(|(_, values)| values.take()));
        }
    }
}
