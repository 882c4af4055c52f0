//! Tests for [`Source::when`](crate::Source::when). Any `Fn(&K, &K) -> bool` on old and new will do.

use kube::Resource;

/// The spec changed, or deletion began. Kinds without a generation, such as ConfigMap, always pass.
pub fn generation_changed<K: Resource>(old: &K, new: &K) -> bool {
    new.meta().generation.is_none() || old.meta().generation != new.meta().generation
}

/// The labels changed.
pub fn labels_changed<K: Resource>(old: &K, new: &K) -> bool {
    old.meta().labels != new.meta().labels
}

/// The annotations changed.
pub fn annotations_changed<K: Resource>(old: &K, new: &K) -> bool {
    old.meta().annotations != new.meta().annotations
}

/// Passes an update that both predicates pass.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// use watchkeep_informer::predicate::{and, annotations_changed, labels_changed, or};
///
/// let is_scheduled = |_: &Pod, new: &Pod| new.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
/// let test = and(is_scheduled, or(labels_changed, annotations_changed));
///
/// let (old, mut new) = (Pod::default(), Pod::default());
/// new.metadata.labels = Some([("tier".into(), "web".into())].into());
/// assert!(!test(&old, &new));
/// new.spec.get_or_insert_default().node_name = Some("node-1".into());
/// assert!(test(&old, &new) && !test(&new, &new));
/// ```
pub fn and<K>(a: impl Fn(&K, &K) -> bool, b: impl Fn(&K, &K) -> bool) -> impl Fn(&K, &K) -> bool {
    move |old, new| a(old, new) && b(old, new)
}

/// Passes an update that either predicate passes, as two calls of `when` do.
pub fn or<K>(a: impl Fn(&K, &K) -> bool, b: impl Fn(&K, &K) -> bool) -> impl Fn(&K, &K) -> bool {
    move |old, new| a(old, new) || b(old, new)
}
