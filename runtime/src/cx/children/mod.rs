//! The objects that one owner controls.

mod apply;
mod owner;
mod prune;

use std::{fmt, sync::Arc};

use kube::ResourceExt;
use watchkeep_client::{AsObject, Key, Kind, Object};

pub use self::owner::NotOwned;
use self::owner::Owner;
pub(crate) use self::owner::labelled_owner;
use super::{Addressable, Cx};
use crate::{Error, Result};

/// No object has this resource version, so an apply that names it can only create.
pub(crate) const ONLY_CREATE: &str = "1";

/// The children of one owner, during one sync. Made by [`Cx::children_of`].
///
/// [`apply`](Self::apply) each child that should exist, then [`prune`](Self::prune) each kind. Pass the children's
/// informers to [`Controller::owns`](crate::Controller::owns).
///
/// ```no_run
/// # use {k8s_openapi::api::core::v1::{ConfigMap, Service}, std::sync::Arc, watchkeep::*};
/// # async fn sync(cx: Cx, site: Arc<Service>, pages: Vec<ConfigMap>, maps: Informer<ConfigMap>) -> Result<()> {
/// let children = cx.children_of(&site);
/// for page in &pages {
///     children.apply(page).await?;
/// }
/// children.prune(&maps).await?;
/// # Ok(()) }
/// ```
///
/// A child needs the rights `get`, `create` and `patch`, and `delete` if it is pruned or replaced. A cluster with the
/// admission plugin `OwnerReferencesPermissionEnforcement` also asks for `delete` on every child, and for `update` on
/// the owner's `finalizers`.
#[derive(Clone)]
#[must_use]
pub struct Children {
    cx: Cx,
    owner: Owner,
    /// Whether the owner is in the cluster of `cx`, as an owner reference needs it to be.
    is_beside_owner: bool,
    /// Set if the children are held by label.
    finalizer: Option<String>,
    adopts: bool,
    replaces: bool,
    earlier_managers: Vec<String>,
}

impl<D: Clone> Cx<D> {
    /// The children of `owner` in this context's cluster.
    pub fn children_of<K: Object + Addressable<D>>(&self, owner: &impl AsObject<K>) -> Children {
        let (kind, owner) = (Kind::of::<K>(&self.dynamic), owner.as_object());
        let key = Key::of(owner);
        let is_beside_owner = Arc::ptr_eq(&self.cluster.0, &self.sync.home.0)
            || (self.cluster.informers().cached::<K>(&kind, &key))
                .is_some_and(|cached| cached.object.meta().uid == owner.meta().uid);
        Children {
            cx: self.with_dynamic(()),
            owner: Owner {
                resource: kind.resource,
                key,
                uid: owner.uid().unwrap_or_default(),
                finalizers: owner.finalizers().into(),
                is_terminating: owner.meta().deletion_timestamp.is_some(),
            },
            is_beside_owner,
            finalizer: None,
            adopts: false,
            replaces: false,
            earlier_managers: Vec::new(),
        }
    }
}

impl Children {
    /// Marks the children with a label in place of an owner reference, so that they may be in any namespace or cluster.
    ///
    /// The garbage collector does not delete them. Call [`remove_all`](Self::remove_all) in the clean-up of
    /// `finalizer`: no child is applied unless the owner has it.
    pub fn held_by_label(self, finalizer: &str) -> Self {
        Self { finalizer: Some(finalizer.into()), ..self }
    }

    /// Takes an object that has a child's name and no owner. By default that is a [`NotOwned`] error.
    pub fn adopt_orphans(self) -> Self {
        Self { adopts: true, ..self }
    }

    /// Deletes a child and creates it again if a field must change that cannot, such as a Job's template.
    ///
    /// A dry run first shows that the new child would be accepted. By default the error names the field.
    pub fn replace_if_immutable(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// Takes over the fields of an earlier field manager, so that an apply removes those that it does not have.
    ///
    /// A Go operator's is usually the name of its binary, such as `manager`: `kubectl get --show-managed-fields` shows
    /// it. This costs a read before each apply that changes a child. Call it once for each manager.
    pub fn takes_over_from(mut self, field_manager: &str) -> Self {
        self.earlier_managers.push(field_manager.into());
        self
    }

    fn owner_uid(&self) -> Result<&str> {
        match &*self.owner.uid {
            "" => Err(Error::terminal(format!("{} was not read from a server", self.owner))),
            uid => Ok(uid),
        }
    }
}

impl fmt::Debug for Children {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Children").field("owner", &self.owner.key).finish_non_exhaustive()
    }
}
