//! Applies a child, and never to an object that is another's.

use kube::core::{ApiResource, DynamicObject};
use watchkeep_client::{ApiError, AsObject, Call, Key, Kind, Verb};

use super::{Children, ONLY_CREATE};
use crate::{
    Error, Result,
    cx::{
        Addressable, Writable,
        apply::{Current, Marked},
        write::manifest,
    },
};

/// How often a child is applied while other writers keep changing it.
const ATTEMPTS: usize = 4;

/// A child as it should be.
struct Wanted<'a> {
    kind: &'a Kind,
    key: &'a Key,
    marked: Marked,
}

impl Children {
    /// As [`Cx::apply_if_changed`](crate::Cx::apply_if_changed), and makes the owner the child's controller.
    ///
    /// A child with no namespace gets the owner's. It fails with [`NotOwned`](super::NotOwned) if the name is taken,
    /// even by an object that no cache has seen yet. A child outside its owner's namespace or cluster is a terminal
    /// error, unless it is [held by label](Self::held_by_label).
    pub async fn apply<K: Writable + Addressable<()>>(
        &self,
        child: &impl AsObject<K>,
    ) -> Result<K> {
        let (kind, mut child) = (Kind::of::<K>(&()), child.as_object().clone());
        let namespace = &mut child.meta_mut().namespace;
        *namespace = namespace.take().or(self.owner.key.namespace().map(Into::into));
        self.apply_counted(&kind, child).await
    }

    /// As [`apply`](Self::apply), for a kind that is known only at run time. Give a namespaced child its namespace.
    pub async fn apply_dynamic(
        &self,
        resource: &ApiResource,
        child: &DynamicObject,
    ) -> Result<DynamicObject> {
        self.apply_counted(&Kind::of::<DynamicObject>(resource), child.clone()).await
    }

    async fn apply_counted<K: Writable>(&self, kind: &Kind, mut child: K) -> Result<K> {
        // Counted first, as this may be cancelled.
        self.cx.pending().unfinished_applies += 1;
        let key = kind.key(&Key::of(&child));
        self.check_place(kind, &key)?;
        let meta = child.meta_mut();
        meta.namespace = key.namespace().map(Into::into);
        match self.finalizer {
            Some(_) => self.owner.add_label(meta),
            None => self.owner.add_reference(meta),
        }
        let marked = self.cx.prepare(kind, &key, manifest(kind, &child)?, &self.earlier_managers);
        let applied = self.converge(&Wanted { kind, key: &key, marked }, child).await?;
        let unfinished = &mut self.cx.pending().unfinished_applies;
        *unfinished = unfinished.saturating_sub(1);
        Ok(applied)
    }

    /// Refuses a child that the garbage collector would delete at once, or that nothing would ever delete.
    fn check_place(&self, kind: &Kind, key: &Key) -> Result<()> {
        self.owner_uid()?;
        let owner = &self.owner;
        let has = |finalizer: &str| owner.finalizers.iter().any(|name| name == finalizer);
        let problem = match &self.finalizer {
            Some(finalizer) if !has(finalizer) => format!("it lacks the finalizer {finalizer}"),
            Some(_) => return Ok(()),
            None if !self.is_beside_owner => {
                "a child in another cluster must be held by label".into()
            }
            None if owner.key.namespace().is_some_and(|home| key.namespace() != Some(home)) => {
                "a child outside its namespace must be held by label".into()
            }
            None if owner.is_terminating && (has("foregroundDeletion") || has("orphan")) => {
                "it is being deleted".into()
            }
            None => return Ok(()),
        };
        Err(Error::terminal(format!(
            "{owner} cannot own {} {key:?}: {problem}",
            kind.resource.kind
        )))
    }

    async fn converge<K: Writable>(&self, wanted: &Wanted<'_>, child: K) -> Result<K> {
        let (Wanted { kind, key, marked }, cx) = (wanted, &self.cx);
        let mut current = cx.current::<K>(kind, key, child.meta(), marked).await?;
        let (mut attempt, mut is_tracked) = (1, false);
        loop {
            let refusal = match current {
                Some(stored)
                    if let Err(taken) =
                        self.owner.may_have(kind, stored.object.meta(), self.adopts) =>
                {
                    if is_tracked {
                        return Err(taken.into());
                    }
                    // Read again afterwards: a cache may be behind, and the object may go before it is tracked.
                    cx.track_in_all(kind, key);
                    is_tracked = true;
                    None
                }
                Some(stored) => {
                    if cx.is_up_to_date(kind, marked, &stored)? {
                        return Ok(stored.object);
                    }
                    match self.change(wanted, &stored).await {
                        Ok(applied) => return Ok(applied.object),
                        Err(refusal) if self.needs_replacing(wanted, &stored, &refusal).await => {
                            self.delete_if_ours(kind, stored.object.meta()).await?;
                            if cx.stores_nothing() {
                                return Ok(child);
                            }
                            None
                        }
                        Err(refusal) => Some(refusal),
                    }
                }
                None => match cx.send_apply(kind, key, marked, Some(ONLY_CREATE)).await {
                    Ok(created) => return Ok(created.object),
                    Err(refusal) => Some(refusal),
                },
            };
            match refusal {
                Some(refusal) if !refusal.is_conflict() => return Err(refusal.into()),
                refusal if attempt == ATTEMPTS => {
                    let busy = || ApiError::conflict(format!("{kind} {key:?} keeps changing"));
                    return Err(refusal.unwrap_or_else(busy).into());
                }
                _ => attempt += 1,
            }
            current = cx.current_on_server(kind, key).await?;
        }
    }

    /// Fails with a conflict if the object has changed since its owner was checked.
    async fn change<K: Writable>(
        &self,
        Wanted { kind, key, marked }: &Wanted<'_>,
        stored: &Current<K>,
    ) -> Result<Current<K>, ApiError> {
        let version =
            self.cx.before_apply(kind, key, marked, stored, &self.earlier_managers).await?;
        self.cx.send_apply(kind, key, marked, Some(&version)).await
    }

    /// Whether the manifest is invalid only as a change to `stored`, and deleting that would help.
    async fn needs_replacing<K: Writable>(
        &self,
        Wanted { kind, key, marked }: &Wanted<'_>,
        stored: &Current<K>,
        refusal: &ApiError,
    ) -> bool {
        let meta = stored.object.meta();
        let may_replace =
            self.replaces && self.owner.owns(meta) && meta.deletion_timestamp.is_none();
        if !may_replace || refusal.code() != Some(422) {
            return false;
        }
        // The server validates an object before it finds the name taken.
        let create = Call::new(kind, key, Verb::Create(&marked.manifest));
        self.cx.dry_run().call(create).await.is_err_and(|error| error.is_already_exists())
    }
}
