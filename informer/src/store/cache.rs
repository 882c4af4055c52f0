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

use super::{
    codec::Decoded,
    version::{AnyObject, IndexId, IndexValues, Version, VersionId},
};
use crate::Event;

pub(crate) type Notifications = Vec<Notification>;

/// An event for the handlers. Its objects are in their stored form, which is compressed in a compact cache.
pub(crate) struct Notification {
    pub key: Key,
    pub event: Event<AnyObject>,
    pub decoded_once: Decoded,
}

impl Notification {
    fn new(key: Key, event: Event<AnyObject>) -> Self {
        Self { key, event, decoded_once: Decoded::default() }
    }
}

struct Entry {
    version_id: VersionId,
    /// The last version that could be decoded. It is current unless the key is in `Cache::unreadable`.
    object: Option<Arc<AnyObject>>,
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
    entries: BTreeMap<Key, Entry>,
    /// Shared with listings, and copied only if it changes while a listing exists.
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

    pub fn get(&self, key: &Key) -> Result<Option<&Arc<AnyObject>>, Unreadable> {
        match self.unreadable.get(key) {
            Some(error) => Err(error.clone()),
            None => Ok(self.entries.get(key).and_then(|entry| entry.object.as_ref())),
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
    pub fn version_id(&self, key: &Key) -> Option<(&Key, &VersionId)> {
        self.entries.get_key_value(key).map(|(key, entry)| (key, &entry.version_id))
    }

    pub fn keys<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Key> {
        within(&self.entries, namespace).map(|(key, _)| key)
    }

    pub fn readable<'a>(
        &'a self,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a Key, &'a Arc<AnyObject>)> {
        within(&self.entries, namespace)
            .filter(|(key, _)| !self.unreadable.contains_key(key))
            .filter_map(|(key, entry)| Some((key, entry.object.as_ref()?)))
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
        let replay = |(key, _): (&Key, _)| {
            let event = match self.get(key) {
                Ok(object) => Event::Added { object: object?.clone(), initial: true },
                Err(error) => Event::Unreadable { error, last: None },
            };
            Some(Notification::new(key.clone(), event))
        };
        let mut notifications = Notifications::with_capacity(self.len().min(count));
        notifications.extend(rest.filter_map(replay).take(count));
        notifications
    }

    pub fn resync(&self, key: Key) -> Option<Notification> {
        let object = self.get(&key).ok()??.clone();
        Some(Notification::new(key, Event::Resynced { object }))
    }

    pub fn put(
        &mut self,
        key: Key,
        version: Version,
        initial: bool,
        notifications: &mut Notifications,
    ) {
        let Version { version_id, body, indexed } = version;
        let (key, last) = match self.version_id(&key) {
            None => (key, None),
            Some((_, old)) if old.uid() != version_id.uid() => {
                self.remove(&key, None, notifications);
                (key, None)
            }
            // Reuse the stored key, so that indexes and backlogs share its allocation.
            Some((stored, _)) => {
                (stored.clone(), self.entries.get_mut(&key).and_then(|entry| entry.object.take()))
            }
        };
        self.set_values(&key, indexed);
        let mut decoded_once = Decoded::default();
        let (kept, event) = match body.map(|body| decoded_once.note(body)) {
            Ok(new) => {
                self.forget_unreadable(&key);
                let kept = Some(new.clone());
                match last {
                    Some(old) => (kept, Event::Updated { old, new }),
                    None => (kept, Event::Added { object: new, initial }),
                }
            }
            Err(error) => {
                Arc::make_mut(&mut self.unreadable).insert(key.clone(), error.clone());
                (last.clone(), Event::Unreadable { error, last })
            }
        };
        self.entries.insert(key.clone(), Entry { version_id, object: kept });
        notifications.push(Notification { key, event, decoded_once });
    }

    /// `final_state` is the object in the server's delete event. Without one, the event is a tombstone.
    pub fn remove(
        &mut self,
        key: &Key,
        final_state: Option<Version>,
        notifications: &mut Notifications,
    ) {
        let tombstone = final_state.is_none();
        let kept = self.entries.remove(key).and_then(|entry| entry.object);
        let error = self.forget_unreadable(key);
        self.set_values(key, Vec::new());
        let mut decoded_once = Decoded::default();
        let final_state =
            final_state.map(|version| version.body.map(|body| decoded_once.note(body)));
        let event = match (final_state.or(error.map(Err)), kept) {
            (Some(Ok(object)), _) | (_, Some(object)) => Event::Deleted { object, tombstone },
            (Some(Err(error)), None) => Event::UnreadableDeleted { error },
            (None, None) => return,
        };
        notifications.push(Notification { key: key.clone(), event, decoded_once });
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

    fn forget_unreadable(&mut self, key: &Key) -> Option<Unreadable> {
        self.unreadable.get(key)?;
        Arc::make_mut(&mut self.unreadable).remove(key)
    }

    fn set_values(&mut self, key: &Key, mut indexed: Vec<(IndexId, IndexValues)>) {
        for (id, index) in &mut self.indexes {
            let position = indexed.iter().position(|(other, _)| other == id);
            index.set_values(key, position.map(|position| indexed.swap_remove(position).1));
        }
    }
}
