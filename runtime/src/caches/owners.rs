//! Finds cached objects by their owner.

use kube::core::ObjectMeta;
use watchkeep_informer::{Informer, Listing, Object, untyped::by_metadata};

/// The label with the UID of an object's owner, where an owner reference cannot be used.
pub(crate) const OWNER_LABEL: &str = "watchkeep/owner-uid";

/// The annotation with an owner's `Kind.group/namespace/name`, which outlasts a restore from a backup.
pub(crate) const OWNER_ANNOTATION: &str = "watchkeep/owner";

fn owners(metadata: &ObjectMeta) -> Vec<String> {
    let references = metadata.owner_references.iter().flatten();
    let controllers = references.filter(|owner| owner.controller == Some(true));
    let label = metadata.labels.as_ref().and_then(|labels| labels.get(OWNER_LABEL));
    let name = metadata.annotations.as_ref().and_then(|all| all.get(OWNER_ANNOTATION));
    controllers.map(|owner| &owner.uid).chain(label).chain(name).cloned().collect()
}

/// The objects whose controller reference or [`OWNER_LABEL`] has this UID, or whose [`OWNER_ANNOTATION`] has this text.
pub(crate) fn owned_by<K: Object>(informer: &Informer<K>, owner: &str) -> Listing<K> {
    by_metadata(informer, ("owner", owners), owner)
}
