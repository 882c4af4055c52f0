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
