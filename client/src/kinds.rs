//! What a kind's Rust type does not say about it: whether it is confidential, and whether it is custom.
//!
//! Each has a default, which you can override at the start of `main`. A setting holds in the whole process: for every
//! cluster, for every version of the kind, and for every type that names the same group and plural.
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! # use watchkeep_client::kinds;
//!
//! kinds::set_confidential::<ConfigMap>(&(), true);
//! ```

use kube::Resource;
use parking_lot::RwLock;

static CONFIDENTIAL: Overrides = Overrides::new();
static CUSTOM: Overrides = Overrides::new();

/// Says whether the objects of a kind may hold credentials. `dynamic` is `&()`, or a `DynamicObject`'s `ApiResource`.
///
/// Errors, warnings, dry-run diffs and the failures of webhooks withhold whatever could quote such an object. The digest
/// that an apply stores leaves its values out, and informers keep only what their type models, decoded.
///
/// By default these are confidential: any kind with "secret" in its plural, TokenReview and SubjectAccessReview.
pub fn set_confidential<K: Resource>(dynamic: &K::DynamicType, is_confidential: bool) {
    CONFIDENTIAL.set::<K>(dynamic, is_confidential);
}

/// Says whether a CRD defines a kind. `dynamic` is `&()`, or a `DynamicObject`'s `ApiResource`.
///
/// The server records the owners of a custom resource's maps less exactly, so an apply also compares their values.
/// A webhook for a built-in kind spares the API server's own writes.
///
/// By default a kind is custom if its group has a dot and does not end in `.k8s.io`. So set it for the Gateway API.
pub fn set_custom<K: Resource>(dynamic: &K::DynamicType, is_custom: bool) {
    CUSTOM.set::<K>(dynamic, is_custom);
}

pub(crate) fn is_confidential(group: &str, plural: &str) -> bool {
    CONFIDENTIAL.get(group, plural).unwrap_or_else(|| {
        plural.contains("secret") || matches!(plural, "tokenreviews" | "subjectaccessreviews")
    })
}

pub(crate) fn is_custom(group: &str, plural: &str) -> bool {
    CUSTOM.get(group, plural).unwrap_or_else(|| group.contains('.') && !group.ends_with(".k8s.io"))
}

/// A value for each group and plural, which are all that the path of a request tells of its kind.
struct Overrides(RwLock<Vec<(String, String, bool)>>);

impl Overrides {
    const fn new() -> Self {
        Self(RwLock::new(Vec::new()))
    }

    fn set<K: Resource>(&self, dynamic: &K::DynamicType, value: bool) {
        let (group, plural) = (K::group(dynamic), K::plural(dynamic));
        let mut all = self.0.write();
        all.retain(|other| other.0 != group || other.1 != plural);
        all.push((group.into(), plural.into(), value));
    }

    fn get(&self, group: &str, plural: &str) -> Option<bool> {
        self.0.read().iter().find(|one| one.0 == group && one.1 == plural).map(|one| one.2)
    }
}
