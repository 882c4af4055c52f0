//! What a cache keeps of our applies, although it drops `managedFields`.

use std::sync::{Arc, OnceLock};

use watchkeep_client::{Item, Key, Kind, Object};
use watchkeep_informer::untyped::{Attachment, Factory, Packed, Packer};

/// The prefix of the annotations in which an apply records a digest of its manifest.
pub(crate) const DIGEST_ANNOTATION_PREFIX: &str = "watchkeep/applied-";

/// The applies to one version of an object.
pub(crate) struct Applied {
    /// The `managedFields` entries that own an annotation with the [`DIGEST_ANNOTATION_PREFIX`].
    pub entries: Packed,
    /// A field manager and the digest of a manifest, once its apply has been found to change nothing in this version.
    pub up_to_date_for: OnceLock<(Arc<str>, String)>,
}

impl Applied {
    pub(super) fn attach(item: &Item, packer: &Packer) -> Option<Attachment> {
        let entries = packer.pack(&item.managed_fields_containing(DIGEST_ANNOTATION_PREFIX)?);
        Some(Arc::new(Self { entries, up_to_date_for: OnceLock::new() }))
    }

    /// The object and its applies, if it is in the current cache of an informer of `K` that has no transform.
    ///
    /// It is `None` if another cache has another version. That one's event may be what has triggered the sync.
    pub fn cached<K: Object>(
        factory: &Factory,
        kind: &Kind,
        key: &Key,
    ) -> Option<(Arc<K>, Option<Arc<Self>>)> {
        let informers = factory.of_kind(kind);
        let cached = informers.iter().find_map(|informer| {
            let is_whole = informer.kind() == kind && !informer.has_transform();
            (is_whole && informer.is_current(key.namespace())).then(|| informer.get::<K>(key))?
        })?;
        let version = cached.object.meta().resource_version.as_deref()?;
        let mut caches = informers.iter().filter_map(|informer| informer.watched(key.namespace()));
        if caches.any(|cache| cache.holds(key, |other| other.resource_version() != version)) {
            return None;
        }
        Some((cached.object, cached.attachment.and_then(|applied| applied.downcast().ok())))
    }
}
