//! The changes that a CRD's schema allows to a spec.

use std::{collections::BTreeMap, sync::LazyLock};

use json_patch::jsonptr::{Pointer, PointerBuf};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    ChangeSweep,
    values::{scalars, type_of, variant},
};
use crate::{Error, Result, plane::CRD};

/// How many levels of optional fields an invented object fills.
const FILLED_LEVELS: usize = 2;
const LONGEST_INVENTED_LIST: i64 = 16;

/// The schema of a field that the CRD only preserves.
static UNKNOWN: LazyLock<JSONSchemaProps> = LazyLock::new(JSONSchemaProps::default);

#[derive(Clone)]
pub(super) struct Change {
    /// The field, with `*` for each index or key of a map.
    pub pattern: String,
    /// Tells the changes of one field apart.
    pub label: String,
    pub field: PointerBuf,
    pub to: Value,
    /// Whether it takes away fields that other changes need.
    pub removes: bool,
}

pub(super) struct Schema<'a> {
    root: JSONSchemaProps,
    sample: &'a Value,
    given: &'a BTreeMap<String, Vec<Value>>,
}

/// A field, and what is known of it.
struct Place<'a> {
    schema: &'a JSONSchemaProps,
    field: PointerBuf,
    pattern: String,
    is_optional: bool,
}

impl<'a> Place<'a> {
    /// A property, a key of a map or an index of a list.
    fn below(&self, name: &str) -> Self {
        let schema = self.schema;
        let (schema, is_named) = match (&schema.items, &schema.additional_properties) {
            (Some(JSONSchemaPropsOrArray::Schema(entry)), _) => (&**entry, false),
            (_, Some(JSONSchemaPropsOrBool::Schema(entry))) => (&**entry, false),
            _ => match schema.properties.as_ref().and_then(|all| all.get(name)) {
                Some(property) => (property, true),
                None => (&*UNKNOWN, name.parse::<usize>().is_err()),
            },
        };
        let is_required = self.schema.required.iter().flatten().any(|required| required == name);
        let last = PointerBuf::from_tokens([if is_named { name } else { "*" }]);
        Self {
            schema,
            field: self.field.with_trailing_token(name),
            pattern: format!("{}{last}", self.pattern),
            is_optional: !is_required,
        }
    }

    fn properties(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        self.schema.properties.iter().flat_map(BTreeMap::keys)
    }

    fn is_map(&self) -> bool {
        matches!(self.schema.additional_properties, Some(JSONSchemaPropsOrBool::Schema(_)))
    }

    fn change(&self, label: impl Into<String>, to: Value, removes: bool) -> Change {
        let (pattern, field) = (self.pattern.clone(), self.field.clone());
        Change { pattern, label: label.into(), field, to, removes }
    }
}

impl<'a> Schema<'a> {
    /// Reads the schema of the sample's version from the server.
    pub async fn of(sweep: &'a ChangeSweep<'_>) -> Result<Self> {
        let (plane, sample) = (sweep.plane(), &sweep.sample);
        let api_version = sample["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or_default();
        let path = plane.path_of(sample).await?;
        let plural = path.rsplit('/').nth(1).unwrap_or_default();
        let crd = plane.get(CRD, &format!("{plural}.{group}")).await?;
        let crd = crd.ok_or_else(|| Error::invalid("sample", "its kind has no CRD"))?;
        let crd = CustomResourceDefinition::deserialize(crd)
            .map_err(|error| Error::invalid("CRD", error))?;
        let served = crd.spec.versions.into_iter().find(|served| served.name == version);
        let root = served.and_then(|served| served.schema?.open_api_v3_schema).unwrap_or_default();
        let schema = Self { root, sample, given: &sweep.values };
        match schema.given.keys().find(|pattern| !schema.has(pattern)) {
            Some(pattern) => Err(Error::invalid(
                format_args!("field {pattern:?}"),
                "the spec has no such field; write it as in /spec/ports/*/name",
            )),
            None => Ok(schema),
        }
    }

    fn spec(&self) -> Place<'_> {
        let (field, pattern) = (PointerBuf::new(), String::new());
        let root = Place { schema: &self.root, field, pattern, is_optional: false };
        Place { is_optional: false, ..root.below("spec") }
    }

    fn has(&self, pattern: &str) -> bool {
        let Some(Ok(rest)) = pattern.strip_prefix("/spec").map(Pointer::parse) else {
            return false;
        };
        let place = rest.tokens().try_fold(self.spec(), |place, name| {
            let below = place.below(&name.decoded());
            let is_open = place.schema.x_kubernetes_preserve_unknown_fields == Some(true)
                || *place.schema == *UNKNOWN;
            (is_open || *below.schema != *UNKNOWN).then_some(below)
        });
        place.is_some_and(|place| place.pattern == pattern)
    }

    /// Each changes one field of `object`.
    pub fn changes(&self, object: &Value) -> Vec<Change> {
        let mut changes = Vec::new();
        self.visit(&self.spec(), object, &mut changes);
        changes.retain(|change| object.pointer(change.field.as_str()) != Some(&change.to));
        changes
    }

    fn visit(&self, place: &Place, object: &Value, changes: &mut Vec<Change>) {
        let given = self.given.get(&place.pattern);
        let Some(now) = object.pointer(place.field.as_str()).filter(|now| !now.is_null()) else {
            // Few of the values for a pattern may match it.
            let count = if place.schema.pattern.is_some() { usize::MAX } else { 2 };
            let values = self.values(place, None).into_iter().take(count).enumerate();
            return changes
                .extend(values.map(|(n, to)| place.change(format!("add {n}"), to, false)));
        };
        if given.is_some_and(Vec::is_empty) {
            return;
        }
        // The server would put a default back.
        if place.is_optional && place.schema.default.as_ref().is_none_or(|value| value.0 != *now) {
            changes.push(place.change("remove", Value::Null, true));
        }
        match now {
            Value::Object(fields) if given.is_none() => {
                let unlisted =
                    fields.keys().filter(|name| place.properties().all(|it| it != *name));
                // Another value would make an embedded manifest meaningless.
                let unlisted = unlisted.filter(|name| !["apiVersion", "kind"].contains(&&***name));
                for name in place.properties().chain(unlisted) {
                    self.visit(&place.below(name), object, changes);
                }
                if place.is_map() {
                    let mut keys = (1..).map(|number| format!("key{number}"));
                    let key = keys.find(|key| !fields.contains_key(key)).unwrap_or_default();
                    self.visit(&place.below(&key), object, changes);
                }
            }
            Value::Array(entries) if given.is_none() => {
                changes.extend(self.list_changes(place, entries));
                for index in 0..entries.len() {
                    let entry = Place { is_optional: false, ..place.below(&index.to_string()) };
                    self.visit(&entry, object, changes);
                }
            }
            _ => {
                let values = self.values(place, Some(now)).into_iter().enumerate();
                changes.extend(values.map(|(n, to)| place.change(format!("value {n}"), to, false)));
            }
        }
    }

    fn list_changes(&self, place: &Place, entries: &[Value]) -> Vec<Change> {
        let mut changes = Vec::new();
        let entry = place.below("0");
        let near = entries.iter().rev().filter_map(variant);
        let near = near.filter(|_| entry.schema.enum_.is_none() && !self.is_given_in(&entry));
        let mut new = near.chain(self.values(&entry, None));
        if let Some(new) = new.find(|new| !entries.contains(new)) {
            let longer = json!([entries, &[new]].concat());
            changes.push(place.change(
                format!("append to {}", entries.len().min(2)),
                longer,
                false,
            ));
        }
        if let [_, rest @ ..] = entries
            && !rest.is_empty()
        {
            changes.push(place.change("reverse", entries.iter().rev().cloned().collect(), false));
            changes.push(place.change("drop the first", json!(rest), true));
            changes.push(place.change("drop the last", json!(entries[..rest.len()]), true));
        }
        changes.push(place.change("empty", json!([]), true));
        changes
    }

    fn is_given_in(&self, place: &Place) -> bool {
        self.given.keys().any(|pattern| pattern.starts_with(&place.pattern))
    }

    /// The values to try for a field, likeliest first.
    fn values(&self, place: &Place, now: Option<&Value>) -> Vec<Value> {
        let mut values = self.invent(place, now, FILLED_LEVELS);
        values.extend(self.invent(place, now, 0).into_iter().filter(Value::is_object));
        values.dedup();
        values
    }

    /// An object gets its optional fields down to `levels`.
    fn invent(&self, place: &Place, now: Option<&Value>, levels: usize) -> Vec<Value> {
        if let Some(given) = self.given.get(&place.pattern) {
            return given.clone();
        }
        let schema = place.schema;
        let suggested = schema.default.as_ref().or(schema.example.as_ref()).map(|value| &value.0);
        let model = self.sample.pointer(place.field.as_str()).or(suggested);
        let model = model.filter(|model| !model.is_null());
        let first = |place: &Place| self.invent(place, None, levels.saturating_sub(1)).into_iter();
        match (type_of(schema, model.or(now)), model) {
            ("object" | "array", Some(model)) => vec![model.clone()],
            ("array", None) => {
                let count = schema.min_items.unwrap_or(1).clamp(1, LONGEST_INVENTED_LIST);
                let entries = std::iter::successors(first(&place.below("0")).next(), variant);
                vec![entries.take(count as usize).collect()]
            }
            ("object", None) => {
                let key = place.is_map().then_some("key1");
                let fields = place.properties().map(String::as_str).chain(key).filter_map(|name| {
                    let below =
                        Some(place.below(name)).filter(|it| levels > 0 || !it.is_optional)?;
                    Some((name.to_owned(), first(&below).next()?))
                });
                vec![Map::from_iter(fields).into()]
            }
            _ => scalars(schema, model.or(now.filter(|_| schema.type_.is_none()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root() -> JSONSchemaProps {
        let port = json!({"type": "object", "required": ["name"], "properties": {
            "name": {"type": "string", "minLength": 1},
            "open": {"type": "boolean"},
        }});
        let spec = json!({"type": "object", "required": ["ports"], "properties": {
            "ports": {"type": "array", "items": port},
            "labels": {"type": "object", "additionalProperties": {"type": "string"}},
            "mode": {"type": "string", "enum": ["On", "Off"], "default": "On"},
        }});
        serde_json::from_value(json!({"properties": {"spec": spec}})).unwrap()
    }

    #[test]
    fn each_field_gets_the_changes_of_its_type_unless_it_is_fixed() {
        let sample = json!({"spec": {"ports": [{"name": "web"}], "mode": "On"}});
        let given = BTreeMap::from([("/spec/ports/*/open".to_owned(), Vec::new())]);
        let changes = Schema { root: root(), sample: &sample, given: &given }.changes(&sample);
        assert_eq!(
            Vec::from_iter(changes.iter().map(|it| format!("{} {}", it.field, it.to))),
            [
                r#"/spec/labels {"key1":"alpha"}"#,
                r#"/spec/labels {}"#,
                r#"/spec/mode "Off""#,
                r#"/spec/ports []"#,
                r#"/spec/ports/0/name "web2""#,
            ]
        );
    }

    #[test]
    fn a_pattern_must_name_a_field_of_the_spec() {
        let schema = Schema { root: root(), sample: &Value::Null, given: &BTreeMap::new() };
        for pattern in ["/spec/mode", "/spec/ports/*/name", "/spec/labels/*"] {
            assert!(schema.has(pattern), "{pattern}");
        }
        for pattern in ["spec.mode", "/spec/modes", "/spec/ports/0/name", "/status", "/specs"] {
            assert!(!schema.has(pattern), "{pattern}");
        }
    }
}
