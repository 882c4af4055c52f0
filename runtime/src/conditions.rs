//! Status conditions that share a list with other writers.
//!
//! ```
//! use watchkeep::conditions::{Condition, Conditions, Timestamp};
//!
//! let mut conditions = Conditions::default();
//! let ready = Condition::new("Ready", true).reason("AsExpected").message("2 of 2 replicas");
//! assert!(conditions.set(ready.clone(), Timestamp::now()));
//! assert!(!conditions.set(ready, Timestamp::now()));
//! ```

use std::borrow::Cow;

#[doc(no_inline)]
pub use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Whether a condition holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ConditionStatus {
    /// It does.
    True,
    /// It does not.
    False,
    /// It is not known yet.
    #[default]
    Unknown,
    /// Something else that another writer stored.
    #[serde(untagged)]
    Other(String),
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// One entry of `status.conditions`. What it does not model is carried along unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    #[serde(default)]
    pub status: ConditionStatus,
    /// Why, in CamelCase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The generation that it was computed from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When `status` last changed. It is text, as some CRDs accept any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
    /// Every other field.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Condition {
    /// A condition with no reason, message or generation.
    pub fn new(type_: impl Into<String>, status: impl Into<ConditionStatus>) -> Self {
        Self {
            type_: type_.into(),
            status: status.into(),
            reason: None,
            message: None,
            observed_generation: None,
            last_transition_time: None,
            other: Map::new(),
        }
    }

    /// Sets the reason.
    #[must_use]
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Sets the message.
    #[must_use]
    pub fn message(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }

    /// Sets the generation, usually to `object.metadata.generation`.
    #[must_use]
    pub fn observed_generation(self, observed_generation: Option<i64>) -> Self {
        Self { observed_generation, ..self }
    }
}

/// A list of conditions, merged by type. It dereferences to the `Vec`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Option<Vec<Condition>>")]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    /// Appends `condition`, or merges it into the first of its type. Returns whether anything changed.
    ///
    /// The reason, message and generation are overwritten; an empty text and an absent one count as
    /// equal. The transition time becomes `now` only if the status changes. Other entries, and fields
    /// that `condition` does not carry in [`other`](Condition::other), stay as they are.
    pub fn set(&mut self, condition: Condition, now: Timestamp) -> bool {
        let now = Some(format!("{now:.0}"));
        let Some(stored) = self.0.iter_mut().find(|stored| stored.type_ == condition.type_) else {
            self.0.push(Condition { last_transition_time: now, ..condition });
            return true;
        };
        let before = stored.clone();
        if stored.status != condition.status || stored.last_transition_time.is_none() {
            (stored.status, stored.last_transition_time) = (condition.status, now);
        }
        let texts =
            [(&mut stored.reason, condition.reason), (&mut stored.message, condition.message)];
        for (stored, wanted) in texts {
            if stored.as_deref().unwrap_or("") != wanted.as_deref().unwrap_or("") {
                *stored = wanted;
            }
        }
        stored.observed_generation = condition.observed_generation;
        stored.other.extend(condition.other);
        *stored != before
    }

    /// The first condition of this type.
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether there is a condition of this type, and it is `True`.
    pub fn is_true(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(|condition| condition.status == ConditionStatus::True)
    }

    /// Whether there are none; for `skip_serializing_if`.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Option<Vec<Condition>>> for Conditions {
    fn from(list: Option<Vec<Condition>>) -> Self {
        Self(list.unwrap_or_default())
    }
}

impl std::ops::Deref for Conditions {
    type Target = Vec<Condition>;

    fn deref(&self) -> &Vec<Condition> {
        &self.0
    }
}

impl std::ops::DerefMut for Conditions {
    fn deref_mut(&mut self) -> &mut Vec<Condition> {
        &mut self.0
    }
}

impl JsonSchema for Conditions {
    fn schema_name() -> Cow<'static, str> {
        "Conditions".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "array",
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
            "items": {
                "type": "object",
                "required": ["type", "status"],
                "x-kubernetes-preserve-unknown-fields": true,
                "properties": {
                    "type": {"type": "string"},
                    "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                    "reason": {"type": "string"},
                    "message": {"type": "string"},
                    "observedGeneration": {"type": "integer", "format": "int64"},
                    "lastTransitionTime": {"type": "string", "format": "date-time"},
                },
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(stored: Value, condition: Condition) -> (Value, bool) {
        let mut conditions: Conditions = serde_json::from_value(stored).unwrap();
        let changed = conditions.set(condition, "2030-01-02T03:04:05.9Z".parse().unwrap());
        (json!(conditions), changed)
    }

    #[test]
    fn the_time_moves_only_with_the_status() {
        let entry = |status, reason, time| json!([{"type": "A", "status": status, "reason": reason, "lastTransitionTime": time}]);
        let (now, wanted) = ("2030-01-02T03:04:05Z", || Condition::new("A", true).reason("New"));
        assert_eq!(merged(json!(null), wanted()), (entry("True", "New", now), true));
        assert_eq!(
            merged(entry("False", "New", "then"), wanted()),
            (entry("True", "New", now), true)
        );
        assert_eq!(
            merged(entry("True", "Old", "then"), wanted()),
            (entry("True", "New", "then"), true)
        );
        assert!(!merged(entry("True", "New", "then"), wanted()).1);
    }

    #[test]
    fn foreign_entries_and_unknown_fields_are_kept() {
        let stored = json!([
            {"type": "Theirs", "status": "Maybe", "message": "", "extra": [1]},
            {"type": "A", "status": "True", "message": "", "severity": "Low", "lastTransitionTime": "t"},
        ]);
        assert_eq!(merged(stored.clone(), Condition::new("A", true)), (stored, false));
    }
}
