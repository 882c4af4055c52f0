//! Remembers applies that the server stored in other words, such as `500m` for `0.5`.
//!
//! What they wanted never seems to hold, so without this they would be sent at every sync.

use std::{num::NonZeroUsize, sync::Arc};

use kube::core::ObjectMeta;
use lru::LruCache;
use parking_lot::Mutex;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Who applies what.
#[derive(Clone, PartialEq)]
pub(super) struct Wish {
    pub field_manager: Arc<str>,
    pub digest: String,
}

/// By UID, the last such apply and the resource version that it left.
pub(crate) struct Respelt(Mutex<LruCache<String, (Wish, String)>>);

impl Respelt {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(REMEMBERED)))
    }

    pub(super) fn note(&self, wish: Wish, result: &ObjectMeta) {
        if let Some((uid, version)) = result.uid.clone().zip(result.resource_version.clone()) {
            self.0.lock().put(uid, (wish, version));
        }
    }

    /// Whether `current` is what the same apply left, so that another would change nothing.
    pub(super) fn left(&self, wish: &Wish, current: &ObjectMeta) -> bool {
        let mut applies = self.0.lock();
        let last = current.uid.as_ref().and_then(|uid| applies.get(uid));
        last.is_some_and(|(was, version)| {
            was == wish && Some(version) == current.resource_version.as_ref()
        })
    }
}
