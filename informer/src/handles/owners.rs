//! Finds objects by their owner.

use kube::core::ObjectMeta;

use super::{declared, index};
use crate::{CacheError, Informer, Listing, Object};

/// The label with the UID of an object's owner, where an owner reference cannot be used.
pub const OWNER_LABEL: &str = "watchkeep/owner-uid";

/// The annotation with an owner's `Kind.group/namespace/name`, which outlasts a restore from a backup.
pub const OWNER_ANNOTATION: &str = "watchkeep/owner";

fn owners(metadata: &ObjectMeta) -> impl Iterator<Item = &String> {
    let references = metadata.owner_references.iter().flatten();
    let controllers = references.filter(|owner| owner.controller == Some(true));
    let label = metadata.labels.as_ref().and_then(|labels| labels.get(OWNER_LABEL));
    let name = metadata.annotations.as_ref().and_then(|all| all.get(OWNER_ANNOTATION));
    controllers.map(|owner| &owner.uid).chain(label).chain(name)
}

impl<K: Object> Informer<K> {
    /// The objects whose controller reference or [`OWNER_LABEL`] has this UID, or whose [`OWNER_ANNOTATION`] has this text.
    ///
    /// The first call builds an index, which then stays. Another owner's unreadable object is no gap.
    pub fn owned_by(&self, owner: &str) -> Listing<K> {
        declared::check(&self.running);
        let (shared, by_owner) = (self.shared(), &self.running.by_owner);
        // Not `get_or_init`: building waits for the handlers, and a handler may be calling this.
        let id = by_owner.get().copied().unwrap_or_else(|| {
            let values = |object: &K| Vec::from_iter(owners(object.meta()).cloned());
            let built = index::install(shared, Box::new(values));
            let first = *by_owner.get_or_init(|| built);
            if first != built {
                shared.store.cache.write().indexes.remove(&built);
            }
            first
        });
        index::look_up::<K, String, str>(shared, id, &[owner]).retain_gaps(|gap| match gap {
            CacheError::Unreadable(object) => owners(object.metadata()).any(|of| of == owner),
            CacheError::NotListed { .. } | CacheError::Behind { .. } => true,
        })
    }
}
