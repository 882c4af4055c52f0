//! The objects and their indexes, and the events that each change amounts to.
//!
//! Types are erased here and restored in `Informer`, so that each kind adds little code to a binary.

use std::{
    any::Any,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use crate::{Event, Key, Unreadable};

pub(crate) type AnyObject = dyn Any + Send + Sync;
pub(crate) type Events = Vec<(Key, Event<AnyObject>)>;

/// One version of an object, as the server sent it.
pub(crate) struct Version {
    pub stamp: Stamp,
    pub object: Result<Arc<AnyObject>, Unreadable>,
}

#[derive(Clone)]
pub(crate) struct Stamp {
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub terminating: bool,
}

struct Entry {
    stamp: Stamp,
    /// The last version that could be read. It is current unless the key is in `Cache::unreadable`.
    object: Option<Arc<AnyObject>>,
}

pub(crate) trait Indexer: Any + Send + Sync {
    /// Replaces whatever `key` was filed under.
    fn file(&mut self, key: &Key, object: Option<&AnyObject>);
}

#[derive(Default)]
pub(crate) struct Cache {
    entries: BTreeMap<Key, Entry>,
    unreadable: BTreeMap<Key, Unreadable>,
    pub indexes: BTreeMap<u64, Box<dyn Indexer>>,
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

    /// The stored key, which shares its allocation, and the stamp.
    pub fn stamp(&self, key: &Key) -> Option<(&Key, &Stamp)> {
        self.entries.get_key_value(key).map(|(key, entry)| (key, &entry.stamp))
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

    /// What a new subscriber must be told to catch up.
    pub fn replay(&self) -> Events {
        let added = self.readable(None).map(|(key, object)| {
            (key.clone(), Event::Added { object: object.clone(), initial: true })
        });
        let unreadable = self.unreadable(None).map(|(key, error)| {
            (key.clone(), Event::Unreadable { error: error.clone(), last: None })
        });
        added.chain(unreadable).collect()
    }

    pub fn put(&mut self, key: Key, version: Version, initial: bool, events: &mut Events) {
        if self.stamp(&key).is_some_and(|(_, stamp)| stamp.uid != version.stamp.uid) {
            self.remove(&key, None, events);
        }
        let Version { stamp, object } = version;
        let last = self.entries.get_mut(&key).and_then(|entry| entry.object.take());
        self.file(&key, object.as_deref().ok());
        let (kept, event) = match object {
            Ok(new) => {
                self.unreadable.remove(&key);
                let kept = Some(new.clone());
                match last {
                    Some(old) => (kept, Event::Updated { old, new }),
                    None => (kept, Event::Added { object: new, initial }),
                }
            }
            Err(error) => {
                self.unreadable.insert(key.clone(), error.clone());
                (last.clone(), Event::Unreadable { error, last })
            }
        };
        self.entries.insert(key.clone(), Entry { stamp, object: kept });
        events.push((key, event));
    }

    /// `last_word` is the object in the server's delete event. Without one, this is a tombstone.
    pub fn remove(&mut self, key: &Key, last_word: Option<Version>, events: &mut Events) {
        let tombstone = last_word.is_none();
        let kept = self.entries.remove(key).and_then(|entry| entry.object);
        let error = self.unreadable.remove(key);
        self.file(key, None);
        let event = match (last_word.map(|version| version.object).or(error.map(Err)), kept) {
            (Some(Ok(object)), _) | (_, Some(object)) => Event::Deleted { object, tombstone },
            (Some(Err(error)), None) => Event::UnreadableDeleted { error },
            (None, None) => return,
        };
        events.push((key.clone(), event));
    }

    /// Makes a namespace, or the whole cache, equal a list. `None` stands for an unchanged object.
    pub fn replace(
        &mut self,
        namespace: Option<&str>,
        listed: Vec<(Key, Option<Version>)>,
        initial: bool,
        events: &mut Events,
    ) {
        let present: HashSet<&Key> = listed.iter().map(|(key, _)| key).collect();
        let gone: Vec<Key> =
            self.keys(namespace).filter(|k| !present.contains(k)).cloned().collect();
        drop(present);
        for key in gone {
            self.remove(&key, None, events);
        }
        events.reserve(listed.len());
        for (key, version) in listed {
            if let Some(version) = version {
                self.put(key, version, initial, events);
            } else if let Ok(Some(object)) = self.get(&key) {
                events.push((key, Event::Resynced { object: object.clone() }));
            }
        }
    }

    fn file(&mut self, key: &Key, object: Option<&AnyObject>) {
        for index in self.indexes.values_mut() {
            index.file(key, object);
        }
    }
}
