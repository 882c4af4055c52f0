//! Finds cached objects by their owner.

use kube::core::ObjectMeta;
use sha2::{Digest, Sha256};
use watchkeep_client::Kind;
use watchkeep_informer::{Informer, Listing, Object, Query, Selector, untyped::by_metadata};

/// The label with the UID of an object's owner, where an owner reference cannot be used.
pub(crate) const OWNER_LABEL: &str = "watchkeep/owner-uid";

/// The annotation with an owner's `Kind.group/namespace/name`, which outlasts a restore from a backup.
pub(crate) const OWNER_ANNOTATION: &str = "watchkeep/owner";

/// The label on every child, with a hash of the name of the program that has applied it.
pub(crate) const CHILD_LABEL: &str = "watchkeep/child-of";

/// One program's [`CHILD_LABEL`].
#[derive(Clone)]
pub(crate) struct ChildLabel {
    pub value: String,
    pub present: Selector,
    pub absent: Selector,
}

impl ChildLabel {
    /// A program's name may be too long for a label.
    pub fn of(program: &str) -> Self {
        let value = hex::encode(&Sha256::digest(program)[..8]);
        let [present, absent] = ["=", "!="]
            .map(|is| format!("{CHILD_LABEL}{is}{value}").parse().expect("it is a label"));
        Self { value, present, absent }
    }

    pub fn is_required_by(&self, query: &Query) -> bool {
        query.clone().labels(self.present.clone()) == *query
    }
}

/// Whether the object may be the child of an owner of this kind.
pub(super) fn names_an_owner_of(kind: &Kind, object: &ObjectMeta) -> bool {
    let kind = &*kind.resource.kind;
    let named = object.annotations.as_ref().and_then(|all| all.get(OWNER_ANNOTATION));
    named.is_some_and(|name| name.split('.').next() == Some(kind))
        || object.owner_references.iter().flatten().any(|owner| owner.kind == kind)
}

pub(super) fn owners(metadata: &ObjectMeta) -> Vec<String> {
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
