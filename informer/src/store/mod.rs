//! The cached objects and their indexes. Each change produces the events that describe it.

mod cache;
mod codec;
mod compress;
mod version;

use std::sync::Arc;

use parking_lot::RwLock;
use watchkeep_client::{Item, Key, Object};

pub use self::version::{Attach, Attachment, VersionId};
pub(crate) use self::{
    cache::{Cache, IndexFunction, Indexer, Notification, Notifications},
    codec::{Codec, Decoded, Decoder, Staged, Storage},
    version::{AnyObject, IndexId, IndexValues, Version},
};
use crate::{Listing, listing::Gaps};

pub(crate) struct Store {
    pub codec: Arc<Codec>,
    pub cache: RwLock<Cache>,
}

impl Store {
    /// Prepares a listed object for the cache. With `reuse`, it is not decoded if this version is already cached.
    pub fn stage(&self, item: &Item, reuse: bool, has_handlers: bool) -> (Key, Staged) {
        let (key, cache) = (item.key(), self.cache.read());
        if let Some((key, version_id)) = cache.version_id(&key)
            && reuse
            && version_id.is_of(item)
        {
            return (key.clone(), Staged::Unchanged);
        }
        let is_observed = has_handlers || !cache.indexes.is_empty();
        drop(cache);
        (key, self.codec.stage(item, is_observed))
    }

    /// Runs the index functions on new versions. No index may be added until those versions are in the cache.
    pub fn index<'a>(&self, versions: impl IntoIterator<Item = (&'a Key, &'a mut Version)>) {
        let cache = self.cache.read();
        let functions = Vec::from_iter(cache.indexes.iter().map(|(id, i)| (*id, i.function())));
        drop(cache);
        for (key, version) in versions {
            let Some(body) = version.body.as_mut().ok().filter(|_| !functions.is_empty()) else {
                continue;
            };
            // An index may have been added since the object was staged.
            body.decoded = body.decoded.take().or_else(|| self.codec.open_any(&body.kept).ok());
            let Some(decoded) = &body.decoded else { continue };
            let values = functions.iter().filter_map(|(id, f)| Some((*id, f(key, &**decoded)?)));
            version.indexed = values.collect();
        }
    }

    /// Decodes a compact cache's objects, so call it with the cache unlocked.
    pub fn listing<K: Object>(&self, kept: Vec<Arc<AnyObject>>, gaps: Gaps) -> Listing<K> {
        let mut listing = Listing { objects: Vec::with_capacity(kept.len()), gaps };
        for object in kept {
            match self.codec.open(&object) {
                Ok(object) => listing.objects.push(object),
                Err(error) => listing.gaps.listed.push(error.into()),
            }
        }
        listing
    }
}
