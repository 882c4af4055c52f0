//! How a child names its owner and its maker, and whose an object is.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{
    api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::core::{ApiResource, ObjectMeta};
use watchkeep_client::{Key, Kind};

use crate::caches::{CHILD_LABEL, OWNER_ANNOTATION, OWNER_LABEL};

use crate::cx::apply::annotation_name;

/// With a hash of a controller's name, it holds the child's own kind and key. So a copy of it on another object shows as one.
const CHILD_ANNOTATION_PREFIX: &str = "watchkeep/child-";

/// With a hash of the names of a controller and a cluster, it holds the kinds of an owner's children by manifest.
pub(super) const KINDS_ANNOTATION_PREFIX: &str = "watchkeep/kinds-";

#[derive(Clone)]
pub(super) struct Owner {
    pub kind: Kind,
    pub key: Key,
    /// Empty if the owner was not read from a server.
    pub uid: String,
    pub finalizers: Vec<String>,
    /// Its annotations with the [`KINDS_ANNOTATION_PREFIX`].
    pub kinds: BTreeMap<String, String>,
    pub is_terminating: bool,
}

/// Whose an object is, by its metadata.
pub(super) enum Standing {
    Ours,
    /// We made it for an owner of this kind and name. That had another UID, or the reference has been removed.
    MadeForThisName,
    /// It has no owner. It may still say whom it was made for.
    Orphan {
        names_an_owner: bool,
    },
    /// The owner's kind, name and UID.
    Anothers(String),
}

/// An object has the name of a child, but another owner or none.
///
/// Find it with [`Error::find`](crate::Error::find) to report it in a condition. The key is synced again when that
/// object changes or goes. If no informer has it, a sync that succeeds all the same is repeated after 10 s.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NotOwned {
    /// The object's key.
    pub child: Key,
    /// The kind, name and UID of the owner that it has, as text for messages.
    pub owner: Option<String>,
    kind: String,
    wanted_by: String,
}

impl fmt::Display for NotOwned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { child, owner, kind, wanted_by } = self;
        write!(f, "{wanted_by} cannot own {kind} {child:?}, ")?;
        match owner {
            Some(owner) => write!(f, "which belongs to {owner}"),
            None => f.write_str("which exists with no owner, unless its controller adopts orphans"),
        }
    }
}

impl std::error::Error for NotOwned {}

/// `Kind.group/namespace/name`.
fn full_name(resource: &ApiResource, key: &impl fmt::Display) -> String {
    format!("{}.{}/{key}", resource.kind, resource.group)
}

fn named_owner(child: &ObjectMeta) -> Option<&str> {
    child.annotations.as_ref()?.get(OWNER_ANNOTATION).map(String::as_str)
}

/// The key of the owner that `child` names in its annotation, if that is one of `owners`.
pub(crate) fn annotated_owner(child: &ObjectMeta, owners: &ApiResource) -> Option<Key> {
    named_owner(child)?.strip_prefix(&full_name(owners, &"")).map(Key::from)
}

fn child_annotations(child: &ObjectMeta) -> impl Iterator<Item = (&String, &String)> {
    child.annotations.iter().flatten().filter(|(name, _)| name.starts_with(CHILD_ANNOTATION_PREFIX))
}

/// The name of the annotation on each child of `controller`, and of the label on those by manifest.
pub(super) fn child_mark(controller: &str) -> String {
    annotation_name(CHILD_ANNOTATION_PREFIX, controller)
}

/// The annotation that says that `controller` has made this very object.
pub(super) fn child_annotation(controller: &str, kind: &Kind, key: &Key) -> (String, String) {
    (child_mark(controller), full_name(&kind.resource, key))
}

/// Whether one of `controllers` has made `child`. `None` if its annotations do not tell.
pub(super) fn is_made_by(controllers: &[&str], kind: &Kind, child: &ObjectMeta) -> Option<bool> {
    child_annotations(child).next()?;
    Some(controllers.iter().any(|controller| {
        let (name, value) = child_annotation(controller, kind, &child.into());
        child_annotations(child).any(|found| found == (&name, &value))
    }))
}

impl Owner {
    pub fn full_name(&self) -> String {
        full_name(&self.kind.resource, &self.key)
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|name| name == finalizer)
    }

    pub fn standing(&self, controllers: &[&str], kind: &Kind, child: &ObjectMeta) -> Standing {
        let anothers = |kind: &str, name: &str, uid: &str| {
            Standing::Anothers(format!("{kind} {name:?} (UID {uid})"))
        };
        if let Some(owner) =
            child.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
        {
            return if owner.uid == self.uid {
                Standing::Ours
            } else {
                anothers(&owner.kind, &owner.name, &owner.uid)
            };
        }
        let itself = full_name(&kind.resource, &Key::from(child));
        if child_annotations(child).next().is_some()
            && child_annotations(child).all(|(_, of)| *of != itself)
        {
            // Its labels and annotations were copied from a child.
            return Standing::Orphan { names_an_owner: true };
        }
        let named = named_owner(child);
        match child.labels.as_ref().and_then(|labels| labels.get(OWNER_LABEL)) {
            Some(uid) if *uid == self.uid => Standing::Ours,
            _ if named == Some(&self.full_name())
                && is_made_by(controllers, kind, child) == Some(true) =>
            {
                Standing::MadeForThisName
            }
            Some(uid) => {
                let (kind, key) =
                    named.and_then(|named| named.split_once('/')).unwrap_or(("an owner", ""));
                anothers(kind.trim_end_matches('.'), key, uid)
            }
            None => Standing::Orphan { names_an_owner: named.is_some() },
        }
    }

    pub fn cannot_have(&self, kind: &Kind, child: &Key, owner: Option<String>) -> NotOwned {
        NotOwned {
            child: child.clone(),
            owner,
            kind: kind.resource.kind.clone(),
            wanted_by: format!("{self} (UID {})", self.uid),
        }
    }

    /// Removes what names this owner, and the labels and annotations that name any other.
    pub fn unmark(&self, child: &mut ObjectMeta) {
        child.annotations.get_or_insert_default().retain(|name, _| {
            name != OWNER_ANNOTATION && !name.starts_with(CHILD_ANNOTATION_PREFIX)
        });
        child
            .labels
            .iter_mut()
            .for_each(|labels| labels.retain(|name, _| name != OWNER_LABEL && name != CHILD_LABEL));
        child.owner_references.iter_mut().for_each(|all| all.retain(|other| other.uid != self.uid));
        child.owner_references.take_if(|all| all.is_empty());
    }

    /// Makes `child` name this owner, and no other that it was copied with.
    pub fn mark(&self, child: &mut ObjectMeta, is_held_by_label: bool) {
        self.unmark(child);
        // With a label, a reference would make the garbage collector find no such owner, and delete the child.
        if is_held_by_label {
            child.labels.get_or_insert_default().insert(OWNER_LABEL.into(), self.uid.clone());
            child
                .annotations
                .get_or_insert_default()
                .insert(OWNER_ANNOTATION.into(), self.full_name());
        } else {
            child.owner_references.get_or_insert_default().push(OwnerReference {
                api_version: self.kind.resource.api_version.clone(),
                kind: self.kind.resource.kind.clone(),
                name: self.key.name().into(),
                uid: self.uid.clone(),
                controller: Some(true),
                block_owner_deletion: Some(true),
            });
        }
    }

    pub fn object_reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.kind.resource.api_version.clone()),
            kind: Some(self.kind.resource.kind.clone()),
            namespace: self.key.namespace().map(Into::into),
            name: Some(self.key.name().into()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind.resource.kind, self.key)
    }
}
