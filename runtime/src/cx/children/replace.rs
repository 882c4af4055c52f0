//! Deletes a child that cannot be changed in place, so that it can be created again.

use std::time::Duration;

use kube::core::{ObjectMeta, params::PropagationPolicy};
use tokio::time::{Instant, sleep};
use watchkeep_client::{ApiError, Kind};

use super::Children;
use crate::cx::{
    Action, Writable,
    apply::{Current, Wanted},
};

/// Deleting one of these destroys data, or all the objects in it.
const ONLY_IF_NAMED: [(&str, &str); 4] = [
    ("", "persistentvolumeclaims"),
    ("", "persistentvolumes"),
    ("", "namespaces"),
    ("apiextensions.k8s.io", "customresourcedefinitions"),
];

/// How long to wait for the old child to go. The garbage collector usually takes milliseconds.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(20);

impl Children {
    /// `None` if children of this kind are not replaced. The inner `None` leaves the propagation to a plain delete's rules.
    fn propagation(&self, kind: &Kind) -> Option<Option<PropagationPolicy>> {
        if let Some((_, policy)) =
            self.replaced_kinds.iter().rfind(|(named, _)| named.same_objects(kind))
        {
            return Some(Some(policy.clone()));
        }
        let name = (&*kind.resource.group, &*kind.resource.plural);
        let keeps_its_pods = name == ("apps", "statefulsets");
        (self.replaces && !ONLY_IF_NAMED.contains(&name))
            .then(|| keeps_its_pods.then_some(PropagationPolicy::Orphan))
    }

    /// Deletes `old` if that is the remedy for `refusal`, and waits until it has gone. Returns whether it did.
    pub(super) async fn make_way<K: Writable>(
        &self,
        wanted: &Wanted,
        old: &Current<K>,
        refusal: &ApiError,
    ) -> Result<bool, ApiError> {
        let (Wanted { kind, key, .. }, cx) = (wanted, &self.cx);
        let Some(propagation) = self.propagation(kind) else { return Ok(false) };
        if !cx.needs_replacing(wanted, refusal, old).await? {
            return Ok(false);
        }
        let meta = old.object.meta();
        let stored =
            cx.fetch_at(kind, key, meta.resource_version.as_deref().unwrap_or_default()).await?;
        let replicas = cx.replicas_left_to_others(wanted, &stored.whole()?).await?;
        cx.sync.applies.leave_to_successor(cx.id(kind, key), replicas);
        if meta.deletion_timestamp.is_none() {
            self.delete_unchanged(kind, meta, propagation).await?;
            self.report(kind, key, Action::Replaced);
            cx.sync.journal.lock().note_replacement(kind, key, refusal);
        }
        if !cx.stores_nothing() {
            self.wait_until_gone(wanted, meta).await?;
        }
        Ok(true)
    }

    async fn wait_until_gone(
        &self,
        Wanted { kind, key, .. }: &Wanted,
        old: &ObjectMeta,
    ) -> Result<(), ApiError> {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        while began.elapsed() < LONGEST_WAIT {
            match self.cx.fetch(kind, key).await {
                Err(error) if error.is_not_found() => return Ok(()),
                reply => {
                    if reply?.metadata()?.uid != old.uid {
                        return Ok(());
                    }
                }
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_WAIT / 10);
        }
        Err(ApiError::not_sent(format!(
            "{kind} {key:?} is to be replaced, and a finalizer still holds the old one"
        )))
    }
}
