//! The cached objects and their indexes. Each change produces the events that describe it.

mod cache;
mod codec;
mod compress;
mod retention;
#[cfg(test)]
mod tests;
mod version;

use std::sync::Arc;

use parking_lot::RwLock;
use watchkeep_client::{Item, Key, Object, Unreadable};

pub(crate) use self::{
    cache::{
        Cache, IndexFunction, IndexId, IndexValues, Indexer, Notification, Notifications, Staged,
    },
    codec::{Arrival, Codec, Decoder, Storage},
    version::{AnyObject, Version},
};
pub use self::{
    compress::{Packed, Packer},
    version::{Attach, Attachment, VersionId},
};
use crate::{Event, Listing, listing::Gaps};

/// Its methods may decode, so call them with the cache unlocked.
pub(crate) struct Store {
    pub codec: Codec,
    pub cache: RwLock<Cache>,
}

/// What a read takes from the locked cache: the decoded object if that is at hand, or else its version.
pub(crate) enum Found {
    Decoded(Arc<AnyObject>),
    Compressed(Arc<Version>),
}

impl Found {
    pub fn of(version: &Arc<Version>) -> Self {
        version.decoded().map_or_else(|| Self::Compressed(version.clone()), Self::Decoded)
    }
}

fn typed<K: Object>(object: Arc<AnyObject>) -> Arc<K> {
    object.downcast().expect("a cache holds only what its own decoder made")
}

impl Store {
    /// Prepares an object for the cache. With `reuse`, there is nothing to prepare if this version is cached already.
    pub fn stage(&self, item: &Item, arrival: Arrival, reuse: bool) -> (Key, Option<Staged>) {
        let (key, cache) = (item.key(), self.cache.read());
        let cached = cache.version(&key);
        if let Some((key, _)) = cached.filter(|(_, version)| reuse && version.id.is_of(item)) {
            return (key.clone(), None);
        }
        let (is_new, is_indexed) = (cached.is_none(), !cache.indexes.is_empty());
        drop(cache);
        let arrival =
            if is_indexed && arrival == Arrival::Unread { Arrival::Listed } else { arrival };
        let version = self.codec.version(item, arrival, is_new);
        let mut staged = Staged { version, indexed: Vec::new() };
        // The decoded object is at hand now, and may be gone by the end of a list.
        self.index([(&key, &mut staged)]);
        (key, Some(staged))
    }

    /// Runs the index functions that have not run on these versions yet.
    pub fn index<'a>(&self, all: impl IntoIterator<Item = (&'a Key, &'a mut Staged)>) {
        let cache = self.cache.read();
        let functions = Vec::from_iter(cache.indexes.iter().map(|(id, i)| (*id, i.function())));
        drop(cache);
        for (key, Staged { version, indexed }) in all {
            indexed.reserve_exact(functions.len().saturating_sub(indexed.len()));
            for (id, function) in &functions {
                if indexed.iter().all(|(other, _)| other != id) {
                    let object = self.codec.open(version, false).ok();
                    indexed.push((*id, object.and_then(|object| function(key, &*object))));
                }
            }
        }
    }

    /// The object, for a `get`, a list or a look-up.
    pub fn read<K: Object>(&self, found: Found) -> Result<Arc<K>, Unreadable> {
        match found {
            Found::Decoded(object) => Ok(typed(object)),
            Found::Compressed(version) => self.decode(&version, true).map(typed),
        }
    }

    pub fn listing<K: Object>(&self, found: Vec<Found>, gaps: Gaps) -> Listing<K> {
        let mut listing = Listing { objects: Vec::with_capacity(found.len()), gaps };
        for found in found {
            match self.read(found) {
                Ok(object) => listing.objects.push(object),
                Err(error) => listing.gaps.listed.push(error.into()),
            }
        }
        listing
    }

    /// The object, for a subscriber or a new index.
    pub fn open<K: Object>(&self, version: &Arc<Version>) -> Result<Arc<K>, Unreadable> {
        self.decode(version, false).map(typed)
    }

    /// Whether it is readable. It is decoded only if it never has been.
    pub fn check(&self, version: &Arc<Version>) -> Result<(), Unreadable> {
        version.outcome().unwrap_or_else(|| self.decode(version, false).map(drop))
    }

    /// Decodes an event whose versions have been checked. That fails only if `Deserialize` is not a pure function.
    pub fn open_event<K: Object>(&self, event: &Event<Version>) -> Event<K> {
        event.try_map(|version| self.open(version)).unwrap_or_else(|error| match event {
            Event::Deleted { .. } => Event::UnreadableDeleted { error },
            _ => Event::Unreadable { error, last: None },
        })
    }

    fn decode(
        &self,
        version: &Arc<Version>,
        is_for_a_read: bool,
    ) -> Result<Arc<AnyObject>, Unreadable> {
        let object = self.codec.open(version, is_for_a_read);
        object.inspect_err(|error| self.cache.write().found_unreadable(version, error))
    }
}
