use std::{cell::LazyCell, collections::BTreeSet, fmt};

use kube::core::ObjectMeta;
use serde_json::Value;

use crate::Selector;

/// Which objects of a kind to list or watch. The server does the filtering.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Query {
    pub(crate) namespace: Option<String>,
    labels: Selector,
    /// Path, whether it must equal or differ, and value.
    fields: BTreeSet<(String, bool, String)>,
}

impl Query {
    /// Every object, in all namespaces.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only objects in this namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Only objects with this name. A role limited by `resourceNames` allows such a list.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.field("metadata.name", name)
    }

    /// Only objects whose labels match.
    pub fn labels(mut self, selector: Selector) -> Self {
        self.labels = selector;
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

    /// Whether the selectors match an object, given both as metadata and as JSON.
    pub(crate) fn selects(&self, meta: &ObjectMeta, json: &[u8]) -> bool {
        let object = LazyCell::new(|| serde_json::from_slice::<Value>(json).unwrap_or_default());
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
    fn fields_are_matched_on_the_object() {
        let object = br#"{"spec": {"nodeName": "a"}}"#;
        let selects = |query: Query| query.selects(&ObjectMeta::default(), object);
        assert!(selects(Query::all().field("spec.nodeName", "a").field("status.phase", "")));
        assert!(!selects(Query::all().field_not("spec.nodeName", "a")));
    }
}
