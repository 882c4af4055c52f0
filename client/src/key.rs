use std::{cmp::Ordering, fmt, sync::Arc};

use kube::{Resource, core::ObjectMeta};

use crate::AsObject;

/// The namespace and name of an object. It is cheap to clone, and prints as `namespace/name` or `name`.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{text:?}")]
pub struct Key {
    text: Arc<str>,
    /// Where the name starts in `text`; 0 without a namespace.
    name_at: usize,
}

impl Key {
    /// The key of a namespaced object. An empty namespace is none.
    pub fn new(namespace: &str, name: &str) -> Self {
        if namespace.is_empty() {
            return Self::named(name);
        }
        Self { text: [namespace, name].join("/").into(), name_at: namespace.len() + 1 }
    }

    /// The key of a cluster-scoped object.
    pub fn named(name: &str) -> Self {
        Self { text: name.into(), name_at: 0 }
    }

    /// The key of `object`.
    pub fn of<K: Resource>(object: &impl AsObject<K>) -> Self {
        object.as_object().meta().into()
    }

    /// The key of another object in the same namespace, such as a ConfigMap that this one refers to.
    #[must_use]
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace().unwrap_or(""), name)
    }

    /// The namespace, unless the object is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.name_at.checked_sub(1).map(|end| &self.text[..end])
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.text[self.name_at..]
    }
}

impl From<&ObjectMeta> for Key {
    fn from(meta: &ObjectMeta) -> Self {
        Self::new(meta.namespace.as_deref().unwrap_or(""), meta.name.as_deref().unwrap_or(""))
    }
}

/// Reads the printed form: `namespace/name`, or `name`.
impl From<&str> for Key {
    fn from(text: &str) -> Self {
        match text.split_once('/') {
            Some((namespace, name)) => Self::new(namespace, name),
            None => Self::named(text),
        }
    }
}

/// By namespace, then by name.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        // The same order, in one comparison.
        if self.name_at == other.name_at {
            return self.text.cmp(&other.text);
        }
        (self.namespace(), self.name()).cmp(&(other.namespace(), other.name()))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_printed_form_reads_back() {
        for key in [Key::new("web", "shop"), Key::named("node-1")] {
            assert_eq!(Key::from(key.to_string().as_str()), key);
        }
        assert_eq!(Key::new("", "a"), Key::named("a"));
    }

    #[test]
    fn a_sibling_keeps_the_namespace_or_its_absence() {
        assert_eq!(Key::new("web", "shop").sibling("pages"), Key::new("web", "pages"));
        assert_eq!(Key::named("node-1").sibling("node-2"), Key::named("node-2"));
    }

    #[test]
    fn a_namespace_sorts_as_one_run() {
        let mut keys = ["a-b/x", "a/z", "a/a"].map(Key::from);
        keys.sort();
        assert_eq!(keys, ["a/a", "a/z", "a-b/x"].map(Key::from));
    }
}
