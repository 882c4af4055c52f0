//! The health of the children that a sync has applied, for its object's status.

use kube::core::ObjectMeta;
use watchkeep_client::Kind;

use super::{Cx, Writable};
use crate::status::{Health, Progress, Unhealthy, health_of_kind};

impl<D: Clone> Cx<D> {
    /// From now on, each child that this sync applies is judged.
    pub(crate) fn judge_children(&self) {
        self.pending().unhealthy = Some(Unhealthy::default());
    }

    pub(crate) fn progress_of_children(&self) -> Progress {
        self.pending().unhealthy.as_ref().map_or(Progress::Ready, Unhealthy::progress)
    }

    pub(super) fn note_child<K: Writable>(&self, kind: &Kind, child: &K) {
        self.note_health(kind, child.meta(), || {
            let health = health_of_kind(Some(kind), child);
            // The message of its condition could quote its data.
            match health {
                Health::InProgress(_) if kind.is_confidential() => {
                    Health::InProgress("it is not ready".into())
                }
                Health::Failed(_) if kind.is_confidential() => {
                    Health::Failed("it has failed".into())
                }
                health => health,
            }
        });
    }

    /// A child that this sync has found unhealthy already stays so.
    pub(super) fn note_health(
        &self,
        kind: &Kind,
        meta: &ObjectMeta,
        judge: impl FnOnce() -> Health,
    ) {
        let uid = meta.uid.as_deref().unwrap_or_default();
        if self.pending().unhealthy.as_ref().is_some_and(|known| !known.contains(uid)) {
            self.overrule_health(&kind.resource.kind, meta, judge());
        }
    }

    pub(crate) fn overrule_health(&self, kind: &str, meta: &ObjectMeta, health: Health) {
        let name = || format!("{kind} {}", meta.name.as_deref().unwrap_or_default());
        if let Some(unhealthy) = &mut self.pending().unhealthy {
            unhealthy.set(meta.uid.as_deref().unwrap_or_default(), name, health);
        }
    }
}
