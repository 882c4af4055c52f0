//! Applies a child, and never to an object that is another's.

use kube::core::{ApiResource, DynamicObject, ObjectMeta};
use serde_json::json;
use watchkeep_client::{ApiError, AsObject, Key, Kind};
use watchkeep_informer::untyped::AnyInformer;

use crate::caches::{CHILD_LABEL, OWNER_ANNOTATION};

use super::{
    Children,
    manifests::static_kind,
    owner::{Standing, child_annotation, is_made_by},
    prune::LOOK_AGAIN,
};
use crate::{
    Error, Result,
    cx::{
        Action, Writable,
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
    ///
    /// A `DynamicObject` is applied by its manifest, and needs no informer. Discovery gives its resource and scope. The
    /// kind is watched while any owner has such children, and is noted in an annotation on the owner for
    /// [`prune_all`](Self::prune_all). So the program needs `list` and `watch` on the kind, and `patch` on the owner.
    pub async fn apply<K: Writable>(&self, child: &impl AsObject<K>) -> Result<K> {
        self.write_any(self.placed(child), AtCreation::Nothing).await
    }

    /// As [`apply`](Self::apply), for a dynamic kind that you watch and prune with an informer of your own. Give a
    /// namespaced child its namespace.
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
    pub async fn apply_with_initial<K: Writable>(
        &self,
        child: &impl AsObject<K>,
        initial: impl FnOnce(&mut K),
    ) -> Result<K> {
        let child = self.placed(child);
        let mut new = child.clone();
        initial(&mut new);
        self.write_any(child, AtCreation::Fields(new)).await
    }

    /// Creates a child unless the server has it, and returns the one that is stored. Use it for state, such as a password.
    ///
    /// Of a child that exists, only the labels and the owner are kept as you give them. Otherwise it is as
    /// [`apply`](Self::apply). A cache that lacks the child is never believed.
    pub async fn create_if_absent<K: Writable>(&self, child: &impl AsObject<K>) -> Result<K> {
        self.write_any(self.placed(child), AtCreation::Everything).await
    }

    pub(super) fn placed<K: Writable>(&self, child: &impl AsObject<K>) -> K {
        let mut child = child.as_object().clone();
        let namespace = &mut child.meta_mut().namespace;
        *namespace = namespace.take().or(self.owner.key.namespace().map(Into::into));
        child
    }

    async fn write_any<K: Writable>(
        &self,
        mut child: K,
        mut at_creation: AtCreation<K>,
    ) -> Result<K> {
        if let Some(kind) = static_kind::<K>() {
            return self.write(kind, child, at_creation).await;
        }
        // Boxed, so that the apply of a typed child does not carry its state.
        Box::pin(self.blocking_prunes(async {
            let kind = self.kind_of(&child).await?;
            self.enrol(&kind, &Key::of(&child)).await?;
            self.add_label(child.meta_mut());
            if let AtCreation::Fields(new) = &mut at_creation {
                self.add_label(new.meta_mut());
            }
            self.write(kind, child, at_creation).await
        }))
        .await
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
            self.mark(meta);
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
        let (action, stored) = self.converge(&wanted, child).await.inspect_err(|_| {
            // A sync that goes on without an optional kind can still prune the others.
            if self.is_absent(&wanted.kind) {
                self.finished();
            }
        })?;
        self.cx.note_outcome(&wanted.kind, &wanted.key, action);
        self.cx.note_child(&wanted.kind, &stored);
        self.finished();
        Ok(stored)
    }

    pub(super) fn mark(&self, child: &mut ObjectMeta) {
        self.owner.mark(child, self.finalizer.is_some());
        let program = self.cx.cluster.0.child_label.value.clone();
        child.labels.get_or_insert_default().insert(CHILD_LABEL.into(), program);
    }

    fn is_absent(&self, kind: &Kind) -> bool {
        let informers = self.cx.cluster.factory().of_kind(kind);
        let mut watches = informers.iter().flat_map(AnyInformer::reports).peekable();
        watches.peek().is_some() && watches.all(|watch| watch.is_absent)
    }

    pub(super) fn cannot_own(&self, kind: &Kind, key: &Key, problem: &str) -> Error {
        Error::terminal(format!(
            "{} cannot own {} {key:?}: {problem}",
            self.owner, kind.resource.kind
        ))
    }

    /// Refuses a child that the garbage collector would delete at once, or that nothing would ever delete.
    pub(super) fn check_place(&self, kind: &Kind, key: &Key) -> Result<()> {
        self.owner_uid()?;
        let owner = &self.owner;
        let has = |finalizer: &str| owner.has_finalizer(finalizer);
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
    pub(super) async fn check_owner(&self, kind: &Kind, key: &Key, adopts: bool) -> Result<()> {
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
                    self.check_owner(kind, key, false).await?;
                    cx.create_wanted(wanted).await.map(|created| (Action::Created, Some(created)))
                }
                Some((Verdict::Refused(owner), _)) if is_tracked => {
                    let informers = cx.cluster.factory().of_kind(kind);
                    let mut caches = informers.iter().filter_map(|it| it.watched(key.namespace()));
                    if !caches.any(|cache| cache.holds(key, |_| true)) {
                        cx.look_again_in(LOOK_AGAIN);
                    }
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
                    self.check_owner(kind, key, matches!(verdict, Verdict::MayAdopt)).await?;
                    self.change_or_delete(wanted, stored).await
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
        stored: Current<K>,
    ) -> Result<(Action, Option<Current<K>>), ApiError> {
        let refusal = match self.cx.change_unless_fought_over(wanted, &stored).await {
            Ok(Some(changed)) => return Ok((self.cx.effect(&stored, &changed), Some(changed))),
            Ok(None) => return Ok((Action::Skipped, Some(stored))),
            Err(refusal) => refusal,
        };
        // An orphan that we never made is not ours to delete.
        let has_gone = self.is_ours_to_delete(&wanted.kind, stored.object.meta())
            && self.make_way(wanted, &stored, &refusal).await?;
        if has_gone { Ok((Action::Replaced, None)) } else { Err(refusal) }
    }

    pub(super) fn is_ours_to_delete(&self, kind: &Kind, child: &ObjectMeta) -> bool {
        matches!(
            self.owner.standing(&self.controllers(), kind, child),
            Standing::Ours | Standing::MadeForThisName
        )
    }
}
