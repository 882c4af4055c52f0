//! Applies a child, and never to an object that is another's.

use kube::core::{ApiResource, DynamicObject, ObjectMeta};
use serde_json::json;
use watchkeep_client::{ApiError, AsObject, Key, Kind};

use crate::caches::OWNER_ANNOTATION;

use super::{
    Children,
    owner::{Standing, child_annotation, is_made_by},
};
use crate::{
    Error, Result,
    cx::{
        Action, Addressable, Writable,
        apply::{ATTEMPTS, Current, Initial, Wanted},
        json::manifest,
    },
};

/// What a new child has beyond its manifest.
enum AtCreation<K> {
    Nothing,
    /// The child with its initial fields.
    Fields(K),
    /// All but its labels.
    Everything,
}

/// Whether the owner may write to an object.
enum Verdict {
    Owns,
    MayAdopt,
    /// With the owner that it has, if any.
    Refused(Option<String>),
}

impl Children {
    /// As [`Cx::apply_if_changed`](crate::Cx::apply_if_changed), and makes the owner the child's controller.
    ///
    /// A child with no namespace gets the owner's. It fails with [`NotOwned`](super::NotOwned) if the name is taken,
    /// even by an object that no cache has seen yet. A child outside its owner's namespace or cluster is a terminal
    /// error, unless it is [held by label](Self::held_by_label).
    ///
    /// A child that this controller has made for an owner of this kind and name is taken back if it has lost its
    /// owner, as it does in a restore from a backup.
    pub async fn apply<K: Writable + Addressable<()>>(
        &self,
        child: &impl AsObject<K>,
    ) -> Result<K> {
        self.write(Kind::of::<K>(&()), self.placed(child), AtCreation::Nothing).await
    }

    /// As [`apply`](Self::apply), for a kind that is known only at run time. Give a namespaced child its namespace.
    pub async fn apply_dynamic(
        &self,
        resource: &ApiResource,
        child: &DynamicObject,
    ) -> Result<DynamicObject> {
        self.write(Kind::of::<DynamicObject>(resource), child.clone(), AtCreation::Nothing).await
    }

    /// As [`apply`](Self::apply). The fields that `initial` adds are set if the child is created, and never again.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::apps::v1::Deployment, watchkeep::*};
    /// # async fn sync(children: Children, autoscaled: Deployment) -> Result<()> {
    /// children.apply_with_initial(&autoscaled, |new| new.spec.get_or_insert_default().replicas = Some(3)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn apply_with_initial<K: Writable + Addressable<()>>(
        &self,
        child: &impl AsObject<K>,
        initial: impl FnOnce(&mut K),
    ) -> Result<K> {
        let child = self.placed(child);
        let mut new = child.clone();
        initial(&mut new);
        self.write(Kind::of::<K>(&()), child, AtCreation::Fields(new)).await
    }

    /// Creates a child unless the server has it, and returns the one that is stored. Use it for state, such as a password.
    ///
    /// Of a child that exists, only the labels and the owner are kept as you give them. Otherwise it is as
    /// [`apply`](Self::apply). A cache that lacks the child is never believed.
    pub async fn create_if_absent<K: Writable + Addressable<()>>(
        &self,
        child: &impl AsObject<K>,
    ) -> Result<K> {
        self.write(Kind::of::<K>(&()), self.placed(child), AtCreation::Everything).await
    }

    fn placed<K: Writable>(&self, child: &impl AsObject<K>) -> K {
        let mut child = child.as_object().clone();
        let namespace = &mut child.meta_mut().namespace;
        *namespace = namespace.take().or(self.owner.key.namespace().map(Into::into));
        child
    }

    async fn write<K: Writable>(
        &self,
        kind: Kind,
        mut child: K,
        at_creation: AtCreation<K>,
    ) -> Result<K> {
        // Counted first, as this may be cancelled.
        self.cx.pending().unfinished_applies += 1;
        let key = kind.key(&Key::of(&child));
        self.check_place(&kind, &key)?;
        let owned = |child: &mut K| {
            let meta = child.meta_mut();
            (meta.namespace, meta.name) =
                (key.namespace().map(Into::into), Some(key.name().into()));
            self.owner.mark(meta, self.finalizer.is_some());
            manifest(&kind, child)
        };
        let whole = owned(&mut child)?;
        let (applied, initial) = match at_creation {
            AtCreation::Nothing => (whole, None),
            AtCreation::Fields(mut new) => {
                (whole, Some(Initial { manifest: owned(&mut new)?, is_all: false }))
            }
            AtCreation::Everything => {
                let mut metadata = child.meta().clone();
                metadata.annotations = None;
                (
                    manifest(&kind, &json!({"metadata": metadata}))?,
                    Some(Initial { manifest: whole, is_all: true }),
                )
            }
        };
        let annotations = [
            (OWNER_ANNOTATION.into(), self.owner.full_name()),
            child_annotation(&self.cx.sync.controller, &kind, &key),
        ];
        let wanted = self
            .cx
            .prepare(kind, key, applied, &self.earlier_managers)
            .into_child(&annotations, initial);
        let (action, stored) = self.converge(&wanted, child).await?;
        self.cx.note_outcome(&wanted.kind, &wanted.key, action);
        let unfinished = &mut self.cx.pending().unfinished_applies;
        *unfinished = unfinished.saturating_sub(1);
        Ok(stored)
    }

    fn cannot_own(&self, kind: &Kind, key: &Key, problem: &str) -> Error {
        Error::terminal(format!(
            "{} cannot own {} {key:?}: {problem}",
            self.owner, kind.resource.kind
        ))
    }

    /// Refuses a child that the garbage collector would delete at once, or that nothing would ever delete.
    fn check_place(&self, kind: &Kind, key: &Key) -> Result<()> {
        self.owner_uid()?;
        let owner = &self.owner;
        let has = |finalizer: &str| owner.finalizers.iter().any(|name| name == finalizer);
        let problem = match &self.finalizer {
            Some(finalizer) if !has(finalizer) => &format!("it lacks the finalizer {finalizer}"),
            Some(_) => return Ok(()),
            None if owner.key.namespace().is_some_and(|home| key.namespace() != Some(home)) => {
                "a child outside its namespace must be held by label"
            }
            None if owner.is_terminating && (has("foregroundDeletion") || has("orphan")) => {
                "it is being deleted"
            }
            None => return Ok(()),
        };
        Err(self.cannot_own(kind, key, problem))
    }

    /// Before a write, makes sure that the owner is in the child's cluster. Before an adoption, that it is still alive:
    /// the child may be an orphan just because its owner was deleted with `--cascade=orphan`.
    async fn check_owner(&self, Wanted { kind, key, .. }: &Wanted, adopts: bool) -> Result<()> {
        if !adopts && (self.finalizer.is_some() || self.is_cached_in(&self.cx.cluster)) {
            return Ok(());
        }
        let problem = match self.owner_on_server().await? {
            None if self.finalizer.is_some() => "it is gone",
            None => "it is gone, or the child is in another cluster and must be held by label",
            Some(owner) if adopts && owner.deletion_timestamp.is_some() => "it is being deleted",
            Some(_) => return Ok(()),
        };
        Err(self.cannot_own(kind, key, problem))
    }

    fn verdict<K: Writable>(&self, wanted: &Wanted, stored: &Current<K>) -> Verdict {
        let (meta, controllers) = (stored.object.meta(), self.controllers());
        // `kubectl replace` drops all that names the owner, but not the UID or `managedFields`.
        let was_ours = || match self.cx.sync.applies.owner_of(&self.cx.field_manager, meta) {
            Some(owner) => owner == Some(self.owner.full_name()),
            None => is_made_by(&controllers, &wanted.kind, meta)
                .unwrap_or(stored.has_our_fields() && !wanted.marked.has_any_mark(meta)),
        };
        match self.owner.standing(&controllers, &wanted.kind, meta) {
            Standing::Ours => Verdict::Owns,
            Standing::MadeForThisName => Verdict::MayAdopt,
            Standing::Orphan { names_an_owner }
                if self.adopts || (!names_an_owner && was_ours()) =>
            {
                Verdict::MayAdopt
            }
            Standing::Orphan { .. } => Verdict::Refused(None),
            Standing::Anothers(owner) => Verdict::Refused(Some(owner)),
        }
    }

    async fn converge<K: Writable>(&self, wanted: &Wanted, child: K) -> Result<(Action, K)> {
        let (Wanted { kind, key, .. }, cx) = (wanted, &self.cx);
        let mut current = cx.current::<K>(wanted, child.meta()).await?;
        let (mut done, mut is_tracked, mut conflict) = (None, false, None);
        for _ in 0..=ATTEMPTS {
            let written = match current.map(|stored| (self.verdict(wanted, &stored), stored)) {
                None => {
                    self.check_owner(wanted, false).await?;
                    cx.create_wanted(wanted).await.map(|created| (Action::Created, Some(created)))
                }
                Some((Verdict::Refused(owner), _)) if is_tracked => {
                    return Err(self.owner.cannot_have(kind, key, owner).into());
                }
                Some((Verdict::Refused(_), _)) => {
                    // Read again afterwards: a cache may be behind, and the object may go before it is tracked.
                    cx.track_in_all(kind, key);
                    (is_tracked, current) = (true, cx.current_on_server(wanted).await?);
                    continue;
                }
                Some((Verdict::Owns, stored)) if cx.is_up_to_date(wanted, &stored)? => {
                    Ok((Action::Skipped, Some(stored)))
                }
                Some((verdict, stored)) => {
                    self.check_owner(wanted, matches!(verdict, Verdict::MayAdopt)).await?;
                    self.change_or_delete(wanted, &stored).await
                }
            };
            let (action, stored) = match written {
                Err(error) if Wanted::lost_a_race(&error) => {
                    (conflict, current) = (Some(error), cx.current_on_server(wanted).await?);
                    continue;
                }
                written => written?,
            };
            let outcome = done.filter(|_| action != Action::Replaced).unwrap_or(action);
            // An apply follows a create with initial fields, so that the manifest's are ours to change and remove.
            let is_unfinished = action == Action::Replaced
                || (action == Action::Created && wanted.initial.is_some());
            if !is_unfinished || cx.stores_nothing() {
                return Ok((outcome, stored.map_or(child, |stored| stored.object)));
            }
            (done, current) = (Some(outcome), stored);
        }
        Err(conflict
            .unwrap_or_else(|| ApiError::conflict(format!("{kind} {key:?} keeps changing")))
            .into())
    }

    /// Returns no object if the child has been deleted, to be created again.
    async fn change_or_delete<K: Writable>(
        &self,
        wanted: &Wanted,
        stored: &Current<K>,
    ) -> Result<(Action, Option<Current<K>>), ApiError> {
        let refusal = match self.cx.change(wanted, stored).await {
            Ok(changed) => return Ok((self.cx.effect(stored, &changed), Some(changed))),
            Err(refusal) => refusal,
        };
        // An orphan that we never made is not ours to delete.
        let has_gone = self.is_ours_to_delete(&wanted.kind, stored.object.meta())
            && self.make_way(wanted, stored, &refusal).await?;
        if has_gone { Ok((Action::Replaced, None)) } else { Err(refusal) }
    }

    fn is_ours_to_delete(&self, kind: &Kind, child: &ObjectMeta) -> bool {
        matches!(
            self.owner.standing(&self.controllers(), kind, child),
            Standing::Ours | Standing::MadeForThisName
        )
    }
}
