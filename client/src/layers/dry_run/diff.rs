//! The fields in which two versions of an object differ, as one line of text.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

/// The server sets these, or the log line names them anyway.
const IGNORED: [&str; 9] = [
    "apiVersion",
    "kind",
    "metadata.creationTimestamp",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.name",
    "metadata.namespace",
    "metadata.resourceVersion",
    "metadata.uid",
];
/// The values of a Secret that are shown. An annotation can hold a copy of its data.
const PUBLIC: [&str; 3] = ["metadata.finalizers", "metadata.labels", "metadata.ownerReferences"];
const MOST_CHANGES: usize = 200;
const LONGEST_VALUE: usize = 200;

#[derive(Default)]
pub(super) struct Diff(Vec<Change>);

struct Change {
    path: String,
    old: Option<Shown>,
    new: Option<Shown>,
}

#[derive(Hash)]
enum Shown {
    Withheld,
    Time(String),
    Json(String),
}

/// The paths at which two versions of an object differ, with none of their values.
pub fn changed_fields(before: &Value, after: &Value) -> Vec<String> {
    Diff::between(before, after, true).0.into_iter().map(|change| change.path).collect()
}

impl Diff {
    /// `before` is null for an object that is new.
    pub fn between(before: &Value, after: &Value, is_confidential: bool) -> Self {
        let mut diff = Self::default();
        diff.compare("", before, after, is_confidential);
        diff
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each path, and its change in words.
    pub fn fields(&self) -> Vec<(String, String)> {
        self.0.iter().map(|change| (change.path.clone(), change.to_string())).collect()
    }

    /// Equal for two attempts at one change. Each attempt has its own idea of "now", so new times are left out.
    pub fn identity(&self) -> impl std::hash::Hash {
        Vec::from_iter(self.0.iter().map(|Change { path, old, new }| {
            (path, old, new.as_ref().filter(|new| !matches!(new, Shown::Time(_))))
        }))
    }

    fn compare(&mut self, path: &str, old: &Value, new: &Value, is_confidential: bool) {
        if old == new || IGNORED.contains(&path) {
            return;
        }
        let both_are = |is: fn(&Value) -> bool| [old, new].iter().all(|v| is(v) || v.is_null());
        let names = BTreeSet::from_iter(
            [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()),
        );
        let length =
            [old, new].iter().filter_map(|value| Some(value.as_array()?.len())).max().unwrap_or(0);
        if both_are(Value::is_object) && !names.is_empty() {
            for name in names {
                let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
                let path = match path {
                    _ if !is_plain => format!("{path}[{name:?}]"),
                    "" => name.clone(),
                    _ => format!("{path}.{name}"),
                };
                self.compare(&path, &old[name], &new[name], is_confidential);
            }
        } else if both_are(Value::is_array) && length > 0 {
            for at in 0..length {
                self.compare(&format!("{path}[{at}]"), &old[at], &new[at], is_confidential);
            }
        } else {
            let is_withheld =
                is_confidential && !PUBLIC.iter().any(|public| path.starts_with(public));
            let show = |value: &Value| match value {
                Value::Null => None,
                _ if is_withheld => Some(Shown::Withheld),
                Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => {
                    Some(Shown::Time(value.to_string()))
                }
                _ => Some(Shown::Json(value.to_string())),
            };
            self.0.push(Change { path: path.into(), old: show(old), new: show(new) });
        }
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, change) in self.0.iter().take(MOST_CHANGES).enumerate() {
            write!(f, "{}{change}", if at == 0 { "" } else { "; " })?;
        }
        match self.0.len().saturating_sub(MOST_CHANGES) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(f, "{path}: {old} -> {new}"),
            (Some(old), None) => write!(f, "-{path}: {old}"),
            (None, Some(new)) => write!(f, "+{path}: {new}"),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Withheld => f.write_str("(withheld)"),
            Self::Json(json) if json.len() > LONGEST_VALUE => {
                write!(
                    f,
                    "{}... ({} bytes)",
                    &json[..json.floor_char_boundary(LONGEST_VALUE)],
                    json.len()
                )
            }
            Self::Time(json) | Self::Json(json) => f.write_str(json),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_names_each_changed_field_and_none_that_the_server_sets() {
        let before =
            json!({"metadata": {"generation": 1}, "spec": {"size": 1, "list": [1, 2], "gone": {}}});
        let after = json!({"metadata": {"generation": 2, "labels": {"a/b": "x\n"}}, "spec": {"size": 2, "list": [1]}});
        assert_eq!(
            Diff::between(&before, &after, false).to_string(),
            r#"+metadata.labels["a/b"]: "x\n"; -spec.gone: {}; -spec.list[1]: 2; spec.size: 1 -> 2"#
        );
    }

    #[test]
    fn a_secret_shows_its_keys_and_labels_alone() {
        let metadata = json!({"labels": {"a": "b"}, "annotations": {"copy": "hunter2"}});
        let after = json!({"metadata": metadata, "data": {"password": "hunter2"}});
        assert_eq!(
            Diff::between(&json!({"data": {"password": "hunter1"}}), &after, true).to_string(),
            r#"data.password: (withheld) -> (withheld); +metadata.annotations.copy: (withheld); +metadata.labels.a: "b""#
        );
    }

    #[test]
    fn a_huge_change_makes_a_line_of_bounded_length() {
        let after = json!({"list": vec!["é".repeat(1000); 1000]});
        let line = Diff::between(&Value::Null, &after, false).to_string();
        assert!(line.len() < 50_000 && line.ends_with("and 800 more"), "{}", line.len());
    }
}
