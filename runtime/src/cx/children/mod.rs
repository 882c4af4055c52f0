//! The objects that one owner controls.

mod apply;
mod locate;
mod manifests;
mod owner;
mod prune;
mod prune_all;
mod record;
mod release;
mod replace;
mod search;

use kube::{ResourceExt, core::params::PropagationPolicy};
use watchkeep_client::{AsObject, Key, Kind, Object};

pub use self::owner::NotOwned;
pub(crate) use self::owner::annotated_owner;
use self::owner::{KINDS_ANNOTATION_PREFIX, Owner};
use super::{Addressable, Cx};
use crate::{Error, Result};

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
/// For kinds that are known only at run time, use [`apply_all`](Self::apply_all), [`prune_all`](Self::prune_all) and
/// [`clean_up`](Self::clean_up), which need no informers.
///
/// A child needs the rights `get`, `create` and `patch`, and `delete` if it is pruned or replaced. The owner needs `get`. A cluster with the
/// admission plugin `OwnerReferencesPermissionEnforcement` also asks for `delete` on every child, and for `update` on
/// the owner's `finalizers`.
#[derive(Clone, derive_more::Debug)]
#[debug("Children({:?})", owner.key)]
#[must_use]
pub struct Children {
    cx: Cx,
    owner: Owner,
    /// Set if the children are held by label.
    finalizer: Option<String>,
    adopts: bool,
    replaces: bool,
    replaced_kinds: Vec<(Kind, PropagationPolicy)>,
    earlier_managers: Vec<String>,
}

/// # Children
impl<D: Clone> Cx<D> {
    /// The children of `owner` in this context's cluster.
    pub fn children_of<K: Object + Addressable<D>>(&self, owner: &impl AsObject<K>) -> Children {
        let (kind, owner) = (Kind::of::<K>(&self.dynamic), owner.as_object());
        Children {
            cx: self.with_dynamic(()),
            owner: Owner {
                key: kind.key(&Key::of(owner)),
                kind,
                uid: owner.uid().unwrap_or_default(),
                finalizers: owner.finalizers().into(),
                kinds: (owner.annotations().iter())
                    .filter(|(name, _)| name.starts_with(KINDS_ANNOTATION_PREFIX))
                    .map(|(name, kinds)| (name.clone(), kinds.clone()))
                    .collect(),
                is_terminating: owner.meta().deletion_timestamp.is_some(),
            },
            finalizer: None,
            adopts: false,
            replaces: false,
            replaced_kinds: Vec::new(),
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

    /// Takes an object that has a child's name and no owner, whoever made it. By default that is a [`NotOwned`] error.
    pub fn adopt_orphans(self) -> Self {
        Self { adopts: true, ..self }
    }

    /// Deletes a child and creates it again if its manifest has changed a field that is immutable, such as a Job's template.
    ///
    /// A dry run first shows that the new child would be accepted. Another writer's edit and a denial by admission
    /// replace nothing. A StatefulSet's Pods and claims stay, and the new one takes them. PersistentVolumeClaims,
    /// PersistentVolumes, Namespaces and CRDs are replaced only by [`replace_kind`](Self::replace_kind).
    ///
    /// Without this call, the server's error names the field.
    pub fn replace_if_immutable(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// As [`replace_if_immutable`](Self::replace_if_immutable), for children of the kind `K`, whatever they hold.
    /// `propagation` decides what becomes of the old child's dependents.
    pub fn replace_kind<K: Addressable<()>>(mut self, propagation: PropagationPolicy) -> Self {
        self.replaced_kinds.push((Kind::of::<K>(&()), propagation));
        self
    }

    /// Takes over the fields of an earlier field manager, so that an apply removes those that it does not have.
    ///
    /// A Go operator's is usually the name of its binary, such as `manager`: `kubectl get --show-managed-fields` shows
    /// it. Its children are then ours to prune. This costs a read before each apply that changes a child. Call it once for each manager.
    pub fn takes_over_from(mut self, field_manager: &str) -> Self {
        self.earlier_managers.push(field_manager.into());
        self
    }

    /// The names under which our children were made.
    fn controllers(&self) -> Vec<&str> {
        let own = [&*self.cx.sync.controller, &*self.cx.field_manager];
        own.into_iter().chain(self.earlier_managers.iter().map(String::as_str)).collect()
    }

    /// Until `step` has succeeded, this sync prunes nothing. That holds if it is cancelled too.
    async fn blocking_prunes<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        self.cx.pending().unfinished_applies += 1;
        step.await.inspect(|_| self.finished())
    }

    fn finished(&self) {
        let unfinished = &mut self.cx.pending().unfinished_applies;
        *unfinished = unfinished.saturating_sub(1);
    }

    fn owner_uid(&self) -> Result<&str> {
        match &*self.owner.uid {
            "" => Err(Error::terminal(format!("{} was not read from a server", self.owner))),
            uid => Ok(uid),
        }
    }
}
