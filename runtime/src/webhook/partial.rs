//! Conversion of an object that lacks fields which its type needs.
//!
//! In a server-side apply the API server removes a manager's fields, converts the rest, and looks at which fields come
//! back. So the gaps are filled with several sets of stand-ins in turn, and what differs between the results came
//! from a gap and is left out.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Map, Value, json};

use crate::Result;

const TURNS: usize = 4;
/// Each stand-in takes memory that the request's size does not show.
const MOST_STAND_INS: usize = 10_000;

/// Calls `convert` only with objects that have all that `schema` requires or has a default for.
pub(super) fn convert(
    mut object: Value,
    schema: &Value,
    convert: impl Fn(&Value) -> Result<Value>,
) -> Result<Value> {
    let fields = object.as_object_mut().ok_or("the object is not a JSON object")?;
    if fields.get("metadata").is_none_or(Value::is_null) {
        fields.insert("metadata".into(), json!({}));
    }
    let (mut common, mut successes, mut failure) = (None, 0, None);
    for uses_examples in [false, true] {
        for turn in 0..TURNS {
            let (mut filler, mut whole) =
                (Filler { turn, uses_examples, count: 0 }, object.clone());
            filler.fill(&mut whole, schema);
            match filler.count {
                0 => return convert(&whole),
                MOST_STAND_INS.. => return Err("the object lacks too many fields".into()),
                _ => {}
            }
            // The closure may rely on a rule of the schema that a stand-in breaks.
            match catch_unwind(AssertUnwindSafe(|| convert(&whole))) {
                Ok(Ok(result)) => {
                    successes += 1;
                    common = Some(match common {
                        Some(earlier) => in_both(earlier, &result).unwrap_or_default(),
                        None => result,
                    });
                }
                Ok(Err(error)) => failure = Some(error),
                Err(_) => {}
            }
        }
        if successes > 1 {
            break;
        }
    }
    match common {
        Some(mut common) => {
            // The API server insists on it.
            common["metadata"] = common.get("metadata").cloned().unwrap_or(json!({}));
            Ok(common)
        }
        // With no spec there is nothing that could be lost.
        None if object["spec"].is_null() && is_required(schema, "spec") => Ok(object),
        None => Err(failure.unwrap_or("it panicked".into()).context(
            "the object lacks fields, and the conversion refuses their stand-ins; give them examples in the schema",
        )),
    }
}

fn is_required(schema: &Value, field: &str) -> bool {
    schema["required"].as_array().is_some_and(|all| all.iter().any(|name| name == field))
}

struct Filler {
    turn: usize,
    /// Whether a field's default or example is used, though it is the same in each turn.
    uses_examples: bool,
    count: usize,
}

impl Filler {
    fn fill(&mut self, value: &mut Value, schema: &Value) {
        match value {
            _ if schema.is_null() || self.count >= MOST_STAND_INS => {}
            Value::Array(items) => {
                items.iter_mut().for_each(|item| self.fill(item, &schema["items"]))
            }
            Value::Object(fields) => self.fill_fields(fields, schema),
            _ => {}
        }
    }

    fn fill_fields(&mut self, fields: &mut Map<String, Value>, schema: &Value) {
        let properties = &schema["properties"];
        let of_field = |name: &str| properties.get(name).unwrap_or(&schema["additionalProperties"]);
        // The server leaves a null where it has emptied a map or a list.
        fields.retain(|name, value| {
            !value.is_null()
                || of_field(name)["type"].is_null()
                || of_field(name)["nullable"] == true
        });
        fields.iter_mut().for_each(|(name, value)| self.fill(value, of_field(name)));

        // An enum with data has a choice for each variant.
        let choices = schema["oneOf"].as_array().map_or(&[][..], Vec::as_slice);
        let is_begun = |choice: &&Value| fields.keys().any(|name| is_required(choice, name));
        let choice = choices.iter().find(is_begun).or(choices.iter().cycle().nth(self.turn));
        for (name, field) in properties.as_object().into_iter().flatten() {
            let is_needed = is_required(schema, name)
                || choice.is_some_and(|choice| is_required(choice, name))
                || !field["default"].is_null();
            if is_needed && !fields.contains_key(name) {
                fields.insert(name.clone(), self.stand_in(field));
            }
        }
    }

    fn stand_in(&mut self, schema: &Value) -> Value {
        self.count += 1;
        let (turn, is_odd) = (self.turn, self.turn % 2 == 1);
        let examples = [&schema["default"], &schema["example"]].into_iter();
        let variants = schema["enum"].as_array().into_iter().flatten();
        let given = (examples.filter(|_| self.uses_examples).find(|value| !value.is_null()))
            .or(variants.filter(|value| !value.is_null()).cycle().nth(turn));
        if let Some(value) = given {
            return value.clone();
        }
        match (schema["type"].as_str(), schema["format"].as_str()) {
            (Some("boolean"), _) => is_odd.into(),
            (Some("integer" | "number"), _) => {
                let bound = |name: &str| schema[name].as_f64().map(|bound| bound as i64);
                // Far apart, so that they still differ after a change of unit.
                let number =
                    bound("minimum").unwrap_or(0).max(0).saturating_add([0, 1, 100, 1 << 20][turn]);
                number.min(bound("maximum").unwrap_or(i64::MAX)).into()
            }
            (Some("string"), Some("date-time")) => format!("200{turn}-01-01T00:00:00Z").into(),
            (Some("string"), Some("date")) => format!("200{turn}-01-01").into(),
            (Some("string"), Some("byte")) => format!("AAA{turn}").into(),
            (Some("array"), _) => Value::from_iter(is_odd.then(|| self.stand_in(&schema["items"]))),
            (Some("object"), _) => {
                let entries = &schema["additionalProperties"];
                let entry =
                    (is_odd && entries.is_object()).then(|| ("a".into(), self.stand_in(entries)));
                let mut fields = Map::from_iter(entry);
                self.fill_fields(&mut fields, schema);
                fields.into()
            }
            // Most of these also pass for a number or a quantity.
            _ => ["0", "1", "100", "a"][turn].into(),
        }
    }
}

/// What two results have in common, if anything.
fn in_both(one: Value, other: &Value) -> Option<Value> {
    // A `HashSet` is written in any order.
    let sorted = |items: &[Value]| {
        let mut texts = Vec::from_iter(items.iter().map(Value::to_string));
        texts.sort();
        texts
    };
    match (one, other) {
        (one, other) if one == *other => Some(one),
        (Value::Object(one), Value::Object(other)) => {
            let both = |(name, value)| Some((in_both(value, other.get(&name)?)?, name));
            let fields = one.into_iter().filter_map(both).map(|(value, name)| (name, value));
            Some(Map::from_iter(fields)).filter(|fields| !fields.is_empty()).map(Value::Object)
        }
        (Value::Array(one), Value::Array(other)) if sorted(&one) == sorted(other) => {
            Some(one.into())
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            one.into_iter().zip(other).map(|(one, other)| in_both(one, other)).collect()
        }
        _ => None,
    }
}

/// Removes each null that `sent` lacks. A type writes one for `None`, and the server takes it for a field that is set.
pub(super) fn remove_new_nulls(converted: &mut Value, sent: &Value) {
    match converted {
        Value::Object(fields) => {
            fields.retain(|name, value| !value.is_null() || sent.get(name) == Some(value));
            fields.iter_mut().for_each(|(name, value)| remove_new_nulls(value, &sent[name]));
        }
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, item)| remove_new_nulls(item, &sent[at]));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(required: &[&str], properties: Value) -> Value {
        json!({"type": "object", "required": required, "properties": properties})
    }

    fn with_spec(spec: Value) -> Value {
        object(&["spec"], json!({"spec": spec}))
    }

    #[test]
    fn whichever_fields_are_missing_the_others_come_back_and_none_is_made_up() {
        let text = json!({"type": "string"});
        let mut source = object(&[], json!({"git": text, "oci": text}));
        source["oneOf"] = json!([{"required": ["git"]}, {"required": ["oci"]}]);
        let fields = [
            ("bytes", json!({"type": "integer", "minimum": 0.0}), json!(2048)),
            ("on", json!({"type": "boolean", "default": true}), json!(true)),
            ("tier", json!({"type": "string", "enum": ["A", "B"]}), json!("A")),
            ("list", json!({"type": "array", "items": text}), json!([])),
            ("map", json!({"type": "object", "additionalProperties": text}), json!({"a": "1"})),
            ("source", source, json!({"oci": "0"})),
        ];
        let names = fields.each_ref().map(|(name, ..)| *name);
        let properties = fields.iter().map(|(name, schema, _)| (*name, schema.clone()));
        let schema = with_spec(object(&names, Value::from_iter(properties)));
        let moved = |name: &str, value: &Value| {
            (name.to_uppercase(), value.as_u64().map_or(value.clone(), |bytes| json!(bytes / 1024)))
        };
        for present in 0..1 << fields.len() {
            let kept = fields.iter().enumerate().filter(|(at, _)| present >> at & 1 == 1);
            let kept = Vec::from_iter(kept.map(|(_, (name, _, value))| (*name, value.clone())));
            let sent = json!({"spec": Value::from_iter(kept.clone())});
            let converted = convert(sent, &schema, |whole| {
                let spec =
                    names.map(|name| moved(name, whole["spec"].get(name).expect("it is whole")));
                Ok(json!({"metadata": whole["metadata"], "spec": Value::from_iter(spec)}))
            });
            let mut wanted = json!({"metadata": {}});
            for (name, value) in kept.iter().map(|(name, value)| moved(name, value)) {
                wanted["spec"][name] = value;
            }
            assert_eq!(converted.unwrap(), wanted);
        }
    }

    #[test]
    fn a_conversion_that_refuses_stand_ins_needs_an_example_unless_the_whole_spec_is_gone() {
        let run = |address: Value, sent: Value| {
            let fields = json!({"address": address, "size": {"type": "integer"}, "name": {"type": "string"}});
            convert(sent, &with_spec(object(&["address", "size"], fields)), |whole| {
                let Value::String(address) = &whole["spec"]["address"] else { unreachable!() };
                let (_, port) = address.split_once(':').ok_or("it has no port")?;
                let (size, name) = (&whole["spec"]["size"], &whole["spec"]["name"]);
                Ok(json!({"spec": {"port": port, "replicas": size, "title": name}}))
            })
        };
        let (plain, named) = (json!({"type": "string"}), json!({"spec": {"name": "a"}}));
        let status = json!({"metadata": {"name": "a"}, "status": {"ready": true}});
        assert_eq!(run(plain.clone(), status.clone()).unwrap(), status);
        assert!(run(plain, named.clone()).unwrap_err().to_string().contains("examples"));
        let converted = run(json!({"type": "string", "example": "a:1"}), named).unwrap();
        assert_eq!(converted["spec"], json!({"port": "1", "title": "a"}));
    }
}
