//! How a child names its owner and its maker, and whose an object is.

use std::fmt;

use k8s_openapi::{
    api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::core::{ApiResource, ObjectMeta};
use watchkeep_client::{Key, Kind};

use crate::caches::{OWNER_ANNOTATION, OWNER_LABEL};

use crate::cx::apply::annotation_name;

/// With a hash of a controller's name, it holds the child's own kind and key. So a copy of it on another object shows as one.
const CHILD_ANNOTATION_PREFIX: &str = "watchkeep/child-";

#[derive(Clone)]
pub(super) struct Owner {
    pub kind: Kind,
    pub key: Key,
    /// Empty if the owner was not read from a server.
    pub uid: String,
    pub finalizers: Vec<String>,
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
/// object changes or goes, if an informer has it.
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

/// The annotation that says that `controller` has made this very object.
pub(super) fn child_annotation(controller: &str, kind: &Kind, key: &Key) -> (String, String) {
    (annotation_name(CHILD_ANNOTATION_PREFIX, controller), full_name(&kind.resource, key))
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

    /// Makes `child` name this owner, and no other that it was copied with.
    pub fn mark(&self, child: &mut ObjectMeta, is_held_by_label: bool) {
        let annotations = child.annotations.get_or_insert_default();
        annotations.retain(|name, _| {
            name != OWNER_ANNOTATION && !name.starts_with(CHILD_ANNOTATION_PREFIX)
        });
        // With a label, a reference would make the garbage collector find no such owner, and delete the child.
        let references = child.owner_references.get_or_insert_default();
        references.retain(|other| other.uid != self.uid);
        if is_held_by_label {
            child.labels.get_or_insert_default().insert(OWNER_LABEL.into(), self.uid.clone());
            annotations.insert(OWNER_ANNOTATION.into(), self.full_name());
        } else {
            child.labels.iter_mut().for_each(|labels| _ = labels.remove(OWNER_LABEL));
            references.push(OwnerReference {
                api_version: self.kind.resource.api_version.clone(),
                kind: self.kind.resource.kind.clone(),
                name: self.key.name().into(),
                uid: self.uid.clone(),
                controller: Some(true),
                block_owner_deletion: Some(true),
            });
        }
        child.owner_references.take_if(|all| all.is_empty());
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
