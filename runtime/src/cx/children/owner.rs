//! How a child names its owner, and whose an object is.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::{ApiResource, ObjectMeta};
use watchkeep_client::{Key, Kind};
use watchkeep_informer::OWNER_LABEL;

/// Goes with [`OWNER_LABEL`], and holds `Kind.group/namespace/name`, which is too long for a label.
const OWNER_ANNOTATION: &str = "watchkeep/owner";

#[derive(Clone)]
pub(super) struct Owner {
    pub resource: ApiResource,
    pub key: Key,
    /// Empty if the owner was not read from a server.
    pub uid: String,
    pub finalizers: Vec<String>,
    pub is_terminating: bool,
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

fn annotation_prefix(owners: &ApiResource) -> String {
    format!("{}.{}/", owners.kind, owners.group)
}

/// The key of the owner that holds `child` by label, if that is one of `owners`.
pub(crate) fn labelled_owner(child: &ObjectMeta, owners: &ApiResource) -> Option<Key> {
    let named = child.annotations.as_ref()?.get(OWNER_ANNOTATION)?;
    named.strip_prefix(&annotation_prefix(owners)).map(Key::from)
}

/// The kind, name and UID of the owner of `child`.
fn owner_of(child: &ObjectMeta) -> Option<(&str, &str, &str)> {
    let mut references = child.owner_references.iter().flatten();
    if let Some(owner) = references.find(|owner| owner.controller == Some(true)) {
        return Some((&owner.kind, &owner.name, &owner.uid));
    }
    let uid = child.labels.as_ref()?.get(OWNER_LABEL)?;
    let named = child.annotations.as_ref().and_then(|all| all.get(OWNER_ANNOTATION));
    let (kind, key) = named.and_then(|named| named.split_once('/')).unwrap_or(("an owner", ""));
    Some((kind.trim_end_matches('.'), key, uid))
}

impl Owner {
    pub fn owns(&self, child: &ObjectMeta) -> bool {
        owner_of(child).is_some_and(|(.., uid)| uid == self.uid)
    }

    pub fn may_have(&self, kind: &Kind, child: &ObjectMeta, adopts: bool) -> Result<(), NotOwned> {
        let other = match owner_of(child) {
            Some((.., uid)) if uid == self.uid => return Ok(()),
            None if adopts => return Ok(()),
            other => other,
        };
        Err(NotOwned {
            child: child.into(),
            owner: other.map(|(kind, name, uid)| format!("{kind} {name:?} (UID {uid})")),
            kind: kind.resource.kind.clone(),
            wanted_by: format!("{self} (UID {})", self.uid),
        })
    }

    pub fn add_reference(&self, child: &mut ObjectMeta) {
        let references = child.owner_references.get_or_insert_default();
        references.retain(|other| other.uid != self.uid);
        references.push(OwnerReference {
            api_version: self.resource.api_version.clone(),
            kind: self.resource.kind.clone(),
            name: self.key.name().into(),
            uid: self.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        });
    }

    pub fn add_label(&self, child: &mut ObjectMeta) {
        // The garbage collector would find no such owner, and delete the child.
        child.owner_references.iter_mut().for_each(|all| all.retain(|other| other.uid != self.uid));
        child.owner_references.take_if(|all| all.is_empty());
        let named = format!("{}{}", annotation_prefix(&self.resource), self.key);
        child.labels.get_or_insert_default().insert(OWNER_LABEL.into(), self.uid.clone());
        child.annotations.get_or_insert_default().insert(OWNER_ANNOTATION.into(), named);
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.resource.kind, self.key)
    }
}
