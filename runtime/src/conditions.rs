//! Status conditions that can be updated without disturbing other writers' entries in the same list.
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
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as metav1;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Stands in for a missing reason, which the standard condition schema does not allow.
const NO_REASON: &str = "Unspecified";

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

/// One entry of `status.conditions`. Fields that this type does not model are preserved.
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
    /// The reason for the status, in CamelCase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A human-readable explanation of the status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The generation that it was computed from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When `status` last changed. It is a string, because some CRDs accept values that are not timestamps.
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
    /// The reason, message and generation are overwritten; an empty string and an absent one count as equal. The
    /// transition time becomes `now` only if the status changes or it was missing. Other entries, and unknown fields
    /// that are not in `condition`'s [`other`](Condition::other), are kept. An entry that changes gets the reason
    /// `Unspecified` and an empty message if it has none, because the standard condition schema requires both.
    pub fn set(&mut self, mut condition: Condition, now: Timestamp) -> bool {
        let type_ = condition.type_.clone();
        if condition.reason.as_deref().is_none_or(str::is_empty) {
            let stored = self.get(&type_).and_then(|stored| stored.reason.clone());
            condition.reason = stored.filter(|reason| reason == NO_REASON);
        }
        let changed = self.set_as_given(condition, now);
        if changed && let Some(stored) = self.0.iter_mut().find(|stored| stored.type_ == type_) {
            stored.reason.take_if(|reason| reason.is_empty());
            stored.reason.get_or_insert_with(|| NO_REASON.into());
            stored.message.get_or_insert_default();
        }
        changed
    }

    /// As [`set`](Self::set), but a missing reason or message stays missing.
    pub fn set_as_given(&mut self, condition: Condition, now: Timestamp) -> bool {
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

    /// Removes the conditions of this type. Returns whether there was one.
    pub fn remove_type(&mut self, type_: &str) -> bool {
        let before = self.0.len();
        self.0.retain(|condition| condition.type_ != type_);
        self.0.len() < before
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

impl From<metav1::Condition> for Condition {
    fn from(standard: metav1::Condition) -> Self {
        let status = match &*standard.status {
            "True" => ConditionStatus::True,
            "False" => ConditionStatus::False,
            "Unknown" => ConditionStatus::Unknown,
            _ => ConditionStatus::Other(standard.status),
        };
        Self {
            last_transition_time: Some(format!("{:.0}", standard.last_transition_time.0)),
            ..Self::new(standard.type_, status)
                .reason(standard.reason)
                .message(standard.message)
                .observed_generation(standard.observed_generation)
        }
    }
}

/// The standard type has no room for [`other`](Condition::other) fields, and needs a reason and a time. Without them
/// it gets `Unspecified` and the start of 1970.
impl From<Condition> for metav1::Condition {
    fn from(ours: Condition) -> Self {
        let time = ours.last_transition_time.and_then(|time| time.parse().ok());
        Self {
            type_: ours.type_,
            status: match ours.status {
                ConditionStatus::True => "True".into(),
                ConditionStatus::False => "False".into(),
                ConditionStatus::Unknown => "Unknown".into(),
                ConditionStatus::Other(status) => status,
            },
            reason: ours.reason.filter(|reason| !reason.is_empty()).unwrap_or(NO_REASON.into()),
            message: ours.message.unwrap_or_default(),
            observed_generation: ours.observed_generation,
            last_transition_time: metav1::Time(time.unwrap_or(Timestamp::UNIX_EPOCH)),
        }
    }
}

impl From<Vec<metav1::Condition>> for Conditions {
    fn from(standard: Vec<metav1::Condition>) -> Self {
        Self(standard.into_iter().map(Into::into).collect())
    }
}

impl From<Conditions> for Vec<metav1::Condition> {
    fn from(ours: Conditions) -> Self {
        ours.0.into_iter().map(Into::into).collect()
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
        let entry = |status, reason, time| json!([{"type": "A", "status": status, "reason": reason, "message": "", "lastTransitionTime": time}]);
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
    fn a_missing_reason_and_message_are_filled_in_once() {
        let (stored, _) = merged(json!([]), Condition::new("A", true));
        assert_eq!((&stored[0]["reason"], &stored[0]["message"]), (&json!(NO_REASON), &json!("")));
        assert_eq!(merged(stored.clone(), Condition::new("A", true)), (stored, false));
    }

    #[test]
    fn standard_conditions_come_back_as_they_were_but_for_the_one_removed() {
        let entry = |type_, status| json!({"type": type_, "status": status, "reason": "R", "message": "m", "observedGeneration": 2, "lastTransitionTime": "2030-01-02T03:04:05Z"});
        let all = json!([entry("A", "True"), entry("B", "False"), entry("C", "Maybe")]);
        let standard: Vec<metav1::Condition> = serde_json::from_value(all.clone()).unwrap();
        let mut ours = Conditions::from(standard);
        assert!(json!(ours) == all && ours.is_true("A"));
        assert!(ours.remove_type("B") && !ours.remove_type("B"));
        assert_eq!(json!(Vec::<metav1::Condition>::from(ours)), json!([all[0], all[2]]));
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
