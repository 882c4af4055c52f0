//! What a controller remembers of its applies from one sync to the next. A restart forgets it.

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc};

use kube::core::ObjectMeta;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use watchkeep_client::Kind;
use watchkeep_informer::{Informer, Object, untyped::AnyInformer};

use crate::caches::{OWNER_ANNOTATION, Unlabelled};

use super::{
    drift::{Drift, Severity},
    fights::Repairs,
    mark::Marked,
};
use crate::cx::{ObjectId, inventory::KindsByOwner};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// An object's UID, and a field manager.
type Target = (String, Arc<str>);

struct Accepted {
    manifest_digest: String,
    drift: [u8; 32],
    /// The resource version that had this drift.
    version: Option<String>,
    /// `None` unless it was applied as a child.
    owner: Option<String>,
}

pub(crate) struct AcceptedApplies {
    /// The drift that recent applies left behind, such as `0.5` stored as `500m`, or a mutating webhook's changes.
    accepted: Mutex<LruCache<Target, Accepted>>,
    /// Children of our owners that a read has shown to be another controller's.
    anothers: Mutex<LruCache<Target, ()>>,
    /// The replicas of each child that is being replaced, if its manifest leaves them to an autoscaler.
    inherited: Mutex<LruCache<ObjectId, Value>>,
    repairs: Mutex<LruCache<Target, Repairs>>,
    /// By the informer's ID and the owners' kind.
    unlabelled: Mutex<HashMap<(u64, Kind), Arc<Unlabelled>>>,
    /// By the name of the annotation that records an owner's kinds, of which each cluster has one.
    kinds_by_owner: Mutex<LruCache<String, Arc<OnceCell<KindsByOwner>>>>,
}

fn target(manager: &Arc<str>, object: &ObjectMeta) -> Target {
    (object.uid.clone().unwrap_or_default(), manager.clone())
}

impl Default for AcceptedApplies {
    fn default() -> Self {
        Self {
            accepted: Mutex::new(LruCache::sparse(REMEMBERED)),
            anothers: Mutex::new(LruCache::sparse(REMEMBERED)),
            inherited: Mutex::new(LruCache::sparse(REMEMBERED)),
            repairs: Mutex::new(LruCache::sparse(REMEMBERED)),
            unlabelled: Mutex::default(),
            kinds_by_owner: Mutex::new(LruCache::sparse(REMEMBERED)),
        }
    }
}

impl AcceptedApplies {
    pub(super) fn accept(
        &self,
        manager: &Arc<str>,
        on: &ObjectMeta,
        wanted: &Marked,
        drift: &Drift,
    ) {
        let owner =
            wanted.manifest["metadata"]["annotations"][OWNER_ANNOTATION].as_str().map(Into::into);
        let (manifest_digest, version) = (wanted.digest.clone(), on.resource_version.clone());
        let accepted = Accepted { manifest_digest, drift: drift.fingerprint, version, owner };
        self.accepted.lock().put(target(manager, on), accepted);
    }

    /// Whether this very version is what an apply of `wanted` has left.
    pub(super) fn has_accepted(
        &self,
        manager: &Arc<str>,
        on: &ObjectMeta,
        wanted: &Marked,
    ) -> bool {
        self.accepted.lock().get(&target(manager, on)).is_some_and(|accepted| {
            accepted.manifest_digest == wanted.digest && accepted.version == on.resource_version
        })
    }

    pub(in crate::cx) fn unlabelled<K: Object>(
        &self,
        informer: &Informer<K>,
        owners: &Kind,
    ) -> Arc<Unlabelled> {
        let mut all = self.unlabelled.lock();
        let entry = all.entry((AnyInformer::of(informer).id(), owners.clone()));
        entry.or_insert_with(|| Unlabelled::new(informer, owners).into()).clone()
    }

    pub(in crate::cx) fn kinds_by_owner(&self, annotation: String) -> Arc<OnceCell<KindsByOwner>> {
        self.kinds_by_owner.lock().get_or_insert(annotation, Arc::default).clone()
    }

    pub(super) fn repairs<T>(
        &self,
        manager: &Arc<str>,
        of: &ObjectMeta,
        visit: impl FnOnce(&mut Repairs) -> T,
    ) -> T {
        visit(self.repairs.lock().get_or_insert_mut(target(manager, of), Repairs::default))
    }

    /// The owner for which an object was last applied, if that apply is remembered.
    pub(in crate::cx) fn owner_of(
        &self,
        manager: &Arc<str>,
        object: &ObjectMeta,
    ) -> Option<Option<String>> {
        self.accepted.lock().get(&target(manager, object)).map(|accepted| accepted.owner.clone())
    }

    pub(in crate::cx) fn know_as_anothers(&self, child: Target) {
        self.anothers.lock().put(child, ());
    }

    pub(in crate::cx) fn is_known_as_anothers(&self, child: &Target) -> bool {
        self.anothers.lock().get(child).is_some()
    }

    pub(in crate::cx) fn leave_to_successor(&self, child: ObjectId, replicas: Option<Value>) {
        match replicas {
            Some(replicas) => self.inherited.lock().put(child, replicas),
            None => self.inherited.lock().pop(&child),
        };
    }

    pub(super) fn left_to_successor(&self, child: &ObjectId) -> Option<Value> {
        self.inherited.lock().get(child).cloned()
    }

    /// Whether applying `wanted` again would leave this drift as it is.
    pub(super) fn is_expected(
        &self,
        manager: &Arc<str>,
        on: &ObjectMeta,
        wanted: &Marked,
        drift: &Drift,
    ) -> bool {
        let is_known = (self.accepted.lock().get(&target(manager, on)))
            .filter(|accepted| accepted.manifest_digest == wanted.digest)
            .map(|accepted| accepted.drift == drift.fingerprint);
        let is_harmless = match (drift.severity, is_known) {
            (Severity::None, _) => true,
            (_, Some(is_known)) => is_known,
            // With no record of the apply, as after a restart, only field ownership can decide.
            (severity, None) => severity == Severity::Normalised,
        };
        if is_harmless {
            self.accept(manager, on, wanted, drift);
        }
        is_harmless
    }
}
