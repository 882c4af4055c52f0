//! The objects and their indexes, and the events that each change amounts to.
//!
//! Types are erased here and restored in `Informer`, so that each kind adds little code to a binary.

use std::{
    any::Any,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use crate::{
    Event, Key, Unreadable,
    codec::{Opened, Version},
    decode::Raw,
};

pub(crate) type AnyObject = dyn Any + Send + Sync;
pub(crate) type Notices = Vec<Notice>;

/// An event on its way to the handlers, with its objects as the cache keeps them.
pub(crate) struct Notice {
    pub key: Key,
    pub event: Event<AnyObject>,
    pub opened: Opened,
}

impl Notice {
    fn new(key: Key, event: Event<AnyObject>) -> Self {
        Self { key, event, opened: Opened::default() }
    }
}

/// Tells one version of an object from another.
pub(crate) struct Stamp {
    /// The UID and then the resource version, in one allocation.
    text: Box<str>,
    uid_length: usize,
    pub terminating: bool,
}

impl Stamp {
    pub fn of(Raw { meta, .. }: &Raw) -> Self {
        Self {
            text: [&*meta.uid, &*meta.resource_version].concat().into(),
            uid_length: meta.uid.len(),
            terminating: meta.deletion_timestamp.is_some(),
        }
    }

    pub fn uid(&self) -> &str {
        &self.text[..self.uid_length]
    }

    /// Without a resource version there is no telling, so the answer is no.
    pub fn is_of(&self, Raw { meta, .. }: &Raw) -> bool {
        let version = &self.text[self.uid_length..];
        self.uid() == meta.uid && version == meta.resource_version && !version.is_empty()
    }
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
    pub fn replay(&self) -> Notices {
        let mut notices = Notices::with_capacity(self.len());
        notices.extend(self.readable(None).map(|(key, object)| {
            Notice::new(key.clone(), Event::Added { object: object.clone(), initial: true })
        }));
        notices.extend(self.unreadable(None).map(|(key, error)| {
            Notice::new(key.clone(), Event::Unreadable { error: error.clone(), last: None })
        }));
        notices
    }

    /// `None` unless the object is there and readable.
    pub fn resync(&self, key: Key) -> Option<Notice> {
        let object = self.get(&key).ok()??.clone();
        Some(Notice::new(key, Event::Resynced { object }))
    }

    pub fn put(&mut self, key: Key, version: Version, initial: bool, notices: &mut Notices) {
        let Version { stamp, body } = version;
        if self.stamp(&key).is_some_and(|(_, old)| old.uid() != stamp.uid()) {
            self.remove(&key, None, notices);
        }
        // The stored key, so that indexes and backlogs share its allocation.
        let key = self.stamp(&key).map_or(key, |(stored, _)| stored.clone());
        let last = self.entries.get_mut(&key).and_then(|entry| entry.object.take());
        self.file(&key, body.as_ref().ok().map(|body| &*body.decoded));
        let mut opened = Opened::default();
        let (kept, event) = match body.map(|body| opened.note(body)) {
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
        notices.push(Notice { key, event, opened });
    }

    /// `last_word` is the object in the server's delete event. Without one, this is a tombstone.
    pub fn remove(&mut self, key: &Key, last_word: Option<Version>, notices: &mut Notices) {
        let tombstone = last_word.is_none();
        let kept = self.entries.remove(key).and_then(|entry| entry.object);
        let error = self.unreadable.remove(key);
        self.file(key, None);
        let mut opened = Opened::default();
        let last_word = last_word.map(|version| version.body.map(|body| opened.note(body)));
        let event = match (last_word.or(error.map(Err)), kept) {
            (Some(Ok(object)), _) | (_, Some(object)) => Event::Deleted { object, tombstone },
            (Some(Err(error)), None) => Event::UnreadableDeleted { error },
            (None, None) => return,
        };
        notices.push(Notice { key: key.clone(), event, opened });
    }

    /// Removes, with tombstones, all but `present` from a namespace or from the whole cache.
    pub fn retain<'a>(
        &mut self,
        namespace: Option<&str>,
        present: impl IntoIterator<Item = &'a Key>,
        notices: &mut Notices,
    ) {
        let present: HashSet<&Key> = present.into_iter().collect();
        let gone = self.keys(namespace).filter(|key| !present.contains(key));
        for key in Vec::from_iter(gone.cloned()) {
            self.remove(&key, None, notices);
        }
    }

    fn file(&mut self, key: &Key, object: Option<&AnyObject>) {
        for index in self.indexes.values_mut() {
            index.file(key, object);
        }
    }
}
