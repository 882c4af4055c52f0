//! Remembers how the server changed each applied manifest, so that those changes are not mistaken for another writer's.

use std::{num::NonZeroUsize, sync::Arc};

use kube::core::ObjectMeta;
use lru::LruCache;
use parking_lot::Mutex;

use super::{
    drift::{Drift, Severity},
    mark::Marked,
};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// An object's UID, and a field manager.
type Target = (String, Arc<str>);

struct Accepted {
    manifest_digest: String,
    drift: [u8; 32],
}

/// The drift that recent applies left behind, such as `0.5` stored as `500m`, or a mutating webhook's changes.
pub(crate) struct AcceptedApplies(Mutex<LruCache<Target, Accepted>>);

fn target(manager: &Arc<str>, object: &ObjectMeta) -> Target {
    (object.uid.clone().unwrap_or_default(), manager.clone())
}

impl Default for AcceptedApplies {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(REMEMBERED)))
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
        let accepted =
            Accepted { manifest_digest: wanted.digest.clone(), drift: drift.fingerprint };
        self.0.lock().put(target(manager, on), accepted);
    }

    /// Whether applying `wanted` again would leave this drift as it is.
    pub(super) fn is_expected(
        &self,
        manager: &Arc<str>,
        on: &ObjectMeta,
        wanted: &Marked,
        drift: &Drift,
    ) -> bool {
        let is_known = (self.0.lock().get(&target(manager, on)))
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
