use std::{cell::LazyCell, collections::BTreeSet, fmt};

use kube::core::ObjectMeta;
use serde_json::Value;

use crate::Selector;

const NAME: &str = "metadata.name";

/// Which objects of a kind to list or watch. The server does the filtering.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Query {
    namespace: Option<String>,
    is_cluster_wide: bool,
    labels: Selector,
    /// Path, whether it must equal or differ, and value.
    fields: BTreeSet<(String, bool, String)>,
}

impl Query {
    /// Every object, in all namespaces, or in all those that the program is confined to.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only objects in this namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Not confined by `--namespace`. A dynamic kind that is cluster-scoped needs this, since its scope is not known.
    pub fn cluster_wide(self) -> Self {
        Self { is_cluster_wide: true, ..self }
    }

    /// Only objects with this name. A role limited by `resourceNames` allows such a list.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.field(NAME, name)
    }

    /// Only objects whose labels match this, and the selectors given before.
    pub fn labels(mut self, selector: Selector) -> Self {
        self.labels = self.labels.and(selector);
        self
    }

    /// Only objects whose field has this value. Each kind supports only a few paths.
    pub fn field(mut self, path: impl Into<String>, value: impl Into<String>) -> Self {
        self.fields.insert((path.into(), true, value.into()));
        self
    }

    /// Only objects whose field has another value than this.
    pub fn field_not(mut self, path: impl Into<String>, value: impl Into<String>) -> Self {
        self.fields.insert((path.into(), false, value.into()));
        self
    }

    /// Selects what both select, in the namespace of `other` if it has one.
    pub fn and(mut self, other: Self) -> Self {
        self.namespace = other.namespace.or(self.namespace);
        self.is_cluster_wide |= other.is_cluster_wide;
        self.fields.extend(other.fields);
        self.labels(other.labels)
    }

    /// The namespace that it is limited to, if any.
    pub fn only_namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Whether [`cluster_wide`](Self::cluster_wide) was called.
    pub fn is_cluster_wide(&self) -> bool {
        self.is_cluster_wide
    }

    /// The name that it is limited to, if any.
    pub fn only_name(&self) -> Option<&str> {
        let named = self.fields.iter().find(|(path, equal, _)| path == NAME && *equal);
        named.map(|(.., name)| &**name)
    }

    /// The query with no selector but the name, which a role limited by `resourceNames` demands.
    pub fn by_name_alone(&self) -> Self {
        let fields = self.fields.iter().filter(|(path, equal, _)| path == NAME && *equal);
        Self { fields: fields.cloned().collect(), labels: Selector::default(), ..self.clone() }
    }

    /// The selectors as URL parameters.
    pub(crate) fn parameters(&self) -> Vec<(&'static str, String)> {
        let escape = |text: &str| text.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let fields = self.fields.iter().map(|(path, equal, value)| {
            format!("{}{}{}", escape(path), if *equal { "=" } else { "!=" }, escape(value))
        });
        let mut parameters = vec![
            ("labelSelector", self.labels.to_string()),
            ("fieldSelector", Vec::from_iter(fields).join(",")),
        ];
        parameters.retain(|(_, value)| !value.is_empty());
        parameters
    }

    /// Whether the selectors match an object. `object` is called only for a field selector.
    pub fn selects(&self, meta: &ObjectMeta, object: impl FnOnce() -> Value) -> bool {
        let object = LazyCell::new(object);
        self.labels.selects(meta)
            && self.fields.iter().all(|(path, equal, wanted)| {
                let found = match path.split('.').fold(&*object, |value, step| &value[step]) {
                    Value::String(text) => text.clone(),
                    Value::Null => String::new(),
                    other => other.to_string(),
                };
                (found == *wanted) == *equal
            })
    }
}

/// The selectors, without the namespace.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let selectors = self.parameters().into_iter().map(|(_, value)| value);
        f.write_str(&Vec::from_iter(selectors).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_a_term() {
        let parameters = Query::all().name(r"a,b=c\").parameters();
        assert_eq!(parameters, [("fieldSelector", r"metadata.name=a\,b\=c\\".to_owned())]);
    }

    #[test]
    fn selectors_add_up() {
        let labels = |text: &str| Query::all().labels(text.parse().unwrap());
        assert_eq!(labels("shard=a").labels("app".parse().unwrap()), labels("app,shard=a"));
        let both = labels("shard=a").namespace("web").and(labels("app").name("x"));
        assert_eq!(both, labels("app,shard=a").namespace("web").name("x"));
    }

    #[test]
    fn fields_are_matched_on_the_object() {
        let object = || serde_json::json!({"spec": {"nodeName": "a"}});
        let selects = |query: Query| query.selects(&ObjectMeta::default(), object);
        assert!(selects(Query::all().field("spec.nodeName", "a").field("status.phase", "")));
        assert!(!selects(Query::all().field_not("spec.nodeName", "a")));
    }
}
