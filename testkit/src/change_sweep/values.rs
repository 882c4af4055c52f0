//! Invents values for a schema, as close to the author's own as it can.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use serde_json::{Value, json};

/// A larger limit is not tried, as the number may count children.
const SMALL: f64 = 16.0;

/// The values to try for a field that is no object or list, likeliest first. `model` is one that works.
pub(super) fn scalars(schema: &JSONSchemaProps, model: Option<&Value>) -> Vec<Value> {
    let mut all = Vec::from_iter(model.cloned());
    let near = model.and_then(variant);
    if let Some(allowed) = &schema.enum_ {
        all.extend(allowed.iter().map(|value| value.0.clone()));
    } else {
        all.extend(near);
        match type_of(schema, model) {
            "boolean" => all.extend([json!(true), json!(false)]),
            "integer" | "number" => all.extend(numbers(schema, model.is_some())),
            "string" if model.is_none() => {
                all.extend(strings(schema).iter().map(|text| json!(text)))
            }
            _ => {}
        }
        let may_be_empty =
            schema.min_length < Some(1) && schema.pattern.is_none() && schema.format.is_none();
        all.extend((type_of(schema, model) == "string" && may_be_empty).then(|| json!("")));
    }
    let mut distinct = Vec::new();
    for value in all {
        if !value.is_null() && !distinct.contains(&value) {
            distinct.push(value);
        }
    }
    distinct
}

/// Where the schema preserves unknown fields, only the value tells.
pub(super) fn type_of<'a>(schema: &'a JSONSchemaProps, value: Option<&Value>) -> &'a str {
    schema.type_.as_deref().unwrap_or(match value {
        Some(Value::Bool(_)) => "boolean",
        Some(Value::Number(_)) => "integer",
        Some(Value::String(_)) => "string",
        Some(Value::Array(_)) => "array",
        _ if schema.x_kubernetes_int_or_string == Some(true) => "integer",
        _ => "object",
    })
}

fn numbers(schema: &JSONSchemaProps, has_model: bool) -> Vec<Value> {
    let open = |is_exclusive| f64::from(is_exclusive == Some(true));
    let least = schema.minimum.map_or(f64::MIN, |limit| limit + open(schema.exclusive_minimum));
    let most = schema.maximum.map_or(f64::MAX, |limit| limit - open(schema.exclusive_maximum));
    let start = least.max(1.0);
    let mut all = vec![start];
    all.extend((!has_model).then_some(start + 1.0));
    all.push(0.0);
    all.extend((most <= SMALL).then_some(most));
    all.extend((schema.type_.as_deref() == Some("number")).then_some(0.5));
    all.push(-1.0);
    all.retain(|number| (least..=most).contains(number));
    let json =
        |number: f64| if number.fract() == 0.0 { json!(number as i64) } else { json!(number) };
    all.into_iter().map(json).collect()
}

fn strings(schema: &JSONSchemaProps) -> &'static [&'static str] {
    match schema.format.as_deref() {
        Some("date-time") => &["2030-01-01T00:00:00Z", "2031-01-01T00:00:00Z"],
        Some("date") => &["2030-01-01", "2031-01-01"],
        Some("duration") => &["1m", "2m"],
        Some("byte") => &["YQ==", "Yg=="],
        Some("uri") => &["https://a.example", "https://b.example"],
        Some("email") => &["a@example.com", "b@example.com"],
        Some("ipv4") => &["192.0.2.1", "192.0.2.2"],
        Some("ipv6") => &["2001:db8::1", "2001:db8::2"],
        Some("cidr") => &["192.0.2.0/24", "198.51.100.0/24"],
        // The server refuses those that do not match, which costs little.
        _ if schema.pattern.is_some() => &["alpha", "beta", "1", "1Gi", "1m", "1.0.0", "v1.0.0"],
        _ => &["alpha", "beta"],
    }
}

/// A value of the same form that differs a little: `nginx:1.28` for `nginx:1.27`, or an object with another name.
pub(super) fn variant(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Bool(flag) => Some(json!(!flag)),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => Some(json!(whole.checked_add(1)?)),
            None => Some(json!(number.as_f64()? / 2.0)),
        },
        Value::String(text) => Some(json!(next_text(text))),
        Value::Array(entries) => Some(json!([variant(entries.first()?)?])),
        Value::Object(fields) => {
            let names = ["name", "metadata"].into_iter().chain(fields.keys().map(String::as_str));
            let mut variants = names.filter_map(|name| Some((name, variant(fields.get(name)?)?)));
            let ((name, other), mut fields) = (variants.next()?, fields.clone());
            fields.insert(name.into(), other);
            Some(fields.into())
        }
    }
}

/// Counts the last number up, which keeps a version, a quantity or a duration valid.
fn next_text(text: &str) -> String {
    let head = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let stem = head.trim_end_matches(|c: char| c.is_ascii_digit());
    match head[stem.len()..].parse::<u32>() {
        Ok(number) => format!("{stem}{}{}", u64::from(number) + 1, &text[head.len()..]),
        Err(_) => format!("{text}2"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_keeps_the_form_of_its_model() {
        let pairs = json!([
            ["nginx:1.27", "nginx:1.28"],
            ["9Gi", "10Gi"],
            ["größe", "größe2"],
            [{"count": 1, "name": "a"}, {"count": 1, "name": "a2"}],
            [{"kind": "K", "metadata": {"name": "a"}}, {"kind": "K", "metadata": {"name": "a2"}}],
            [i64::MAX, null],
        ]);
        for pair in pairs.as_array().unwrap() {
            assert_eq!(variant(&pair[0]).unwrap_or_default(), pair[1]);
        }
    }

    #[test]
    fn numbers_reach_small_limits_and_stay_within_them() {
        let of = |schema| json!(scalars(&serde_json::from_value(schema).unwrap(), None));
        assert_eq!(of(json!({"type": "integer"})), json!([1, 2, 0, -1]));
        assert_eq!(of(json!({"type": "integer", "minimum": 3, "maximum": 9})), json!([3, 4, 9]));
        assert_eq!(
            of(json!({"type": "integer", "minimum": 0, "maximum": 65535})),
            json!([1, 2, 0])
        );
    }
}
