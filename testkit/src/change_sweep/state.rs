//! The sample and its children at rest, in a form that can be compared between runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use json_patch::jsonptr::PointerBuf;
use serde_json::{Map, Value, json};

use super::fields::{Field, Fields, flatten};

const DIFFERENCES_SHOWN: usize = 6;

/// `Kind/name`, with ` in NAMESPACE` if that is not the sample's. It is the same in each run of a test.
pub(super) fn name_of(object: &Value, home: &str) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let name = match text("/metadata/generateName") {
        "" => text("/metadata/name").into(),
        prefix => format!("{prefix}*"),
    };
    let name = name.replace(home, "$NAMESPACE");
    match text("/metadata/namespace") {
        other if other != home && !other.is_empty() => {
            format!("{}/{name} in {other}", text("/kind"))
        }
        _ => format!("{}/{name}", text("/kind")),
    }
}

pub(super) fn kind_in(name: &str) -> &str {
    name.split('/').next().unwrap_or_default()
}

fn condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == type_)
}

pub(super) fn ready_condition(object: &Value) -> Option<bool> {
    condition(object, "Ready").map(|ready| ready["status"] == "True")
}

/// Whether the status is about the object's generation. `None` if it does not say.
pub(super) fn is_current(object: &Value) -> Option<bool> {
    let says = [condition(object, "Ready").unwrap_or(&Value::Null), &object["status"]];
    let observed = says.iter().filter_map(|it| it["observedGeneration"].as_i64());
    observed.map(|observed| object["metadata"]["generation"] == observed).min()
}

/// A field that the author has declared as kept.
pub(super) struct Kept {
    pub objects: String,
    pub field: String,
}

impl super::ChangeSweep<'_> {
    /// The field `""` is the whole object.
    pub(super) fn is_kept(&self, object: &str, field: &str) -> bool {
        self.kept.iter().any(|kept| {
            let mut actual = field.split('/');
            [Some(kind_in(object)), object.split(' ').next()].contains(&Some(&*kept.objects))
                && (kept.field.split('/'))
                    .all(|part| actual.next().is_some_and(|it| part == it || part == "*"))
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Sample,
    Child,
    Beside,
}

#[derive(Clone, Default)]
pub(super) struct State {
    /// As the server has it. Null once it is gone.
    pub sample: Value,
    pub objects: BTreeMap<String, (Role, Fields)>,
    /// Why the operator is not content with the spec.
    pub rejection: Option<String>,
}

impl State {
    pub fn of<'a>(objects: impl Iterator<Item = (Role, &'a Value)> + Clone, home: &str) -> Self {
        let uids = Vec::from_iter(objects.clone().filter_map(|(_, object)| {
            let uid = object["metadata"]["uid"].as_str()?;
            Some((uid, format!("<the UID of {}>", name_of(object, home))))
        }));
        let (mut state, mut named) = (Self::default(), Vec::new());
        for (role, object) in objects {
            let mut fields = flatten(&compared(role, object), &object["metadata"]["managedFields"]);
            for Field { value, .. } in fields.values_mut() {
                let Value::String(text) = value else { continue };
                for (uid, name) in &uids {
                    if text.contains(uid) {
                        *text = text.replace(uid, name);
                    }
                }
            }
            named.push((name_of(object, home), role, fields));
            if role == Role::Sample {
                state.sample = object.clone();
            }
        }
        // Generated names may share a prefix. Their content then tells them apart.
        named.sort_by_cached_key(|(.., fields)| {
            String::from_iter(fields.values().map(|field| field.value.to_string()))
        });
        for (mut name, role, fields) in named {
            while state.objects.contains_key(&name) {
                name.push('+');
            }
            state.objects.insert(name, (role, fields));
        }
        state
    }

    pub fn children(&self) -> impl Iterator<Item = (&String, &Fields)> {
        let children = self.objects.iter().filter(|(_, (role, _))| *role == Role::Child);
        children.map(|(name, (_, fields))| (name, fields))
    }

    /// How `self` differs from `expected`, apart from defaults: the server keeps the first that it chose.
    pub fn differences(&self, expected: &Self) -> Vec<Difference> {
        let mut all = Vec::new();
        for object in BTreeSet::from_iter(self.objects.keys().chain(expected.objects.keys())) {
            let mut add = |what| all.push(Difference { object: object.clone(), what });
            let (actual, wanted) = match (self.objects.get(object), expected.objects.get(object)) {
                (Some((_, actual)), Some((_, wanted))) => (actual, wanted),
                (actual, _) => {
                    add(if actual.is_some() { What::Extra } else { What::Missing });
                    continue;
                }
            };
            for field in BTreeSet::from_iter(actual.keys().chain(wanted.keys())) {
                let both = [actual.get(field), wanted.get(field)];
                let is_default = field.as_str().starts_with("/spec/")
                    && !both.iter().flatten().any(|field| field.is_managed);
                let [actual, wanted] = both.map(|field| field.map(|field| &field.value));
                if actual != wanted && !is_default {
                    let (actual, wanted) = (actual.cloned(), wanted.cloned());
                    add(What::Field { field: field.clone(), actual, wanted });
                }
            }
        }
        all
    }
}

/// What the operator decides of an object. The sweep writes the sample's spec and the children's statuses itself.
fn compared(role: Role, object: &Value) -> Value {
    if role == Role::Sample {
        let mut status = object["status"].as_object().cloned().unwrap_or_default();
        // A condition that is not true may as well be absent, and its message and time tell of the past.
        let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let holding = conditions.filter(|condition| condition["status"] == "True");
        let holding = holding.filter_map(|it| Some((it["type"].as_str()?.into(), json!("True"))));
        status.insert("conditions".into(), Map::from_iter(holding).into());
        // One that is behind is a rejection.
        status.remove("observedGeneration");
        return json!({"status": status});
    }
    let mut object = object.clone();
    object["status"].take();
    let is_terminating = object["metadata"].get("deletionTimestamp").map(|_| "set");
    if let Some(metadata) = object["metadata"].as_object_mut() {
        let compared = ["labels", "annotations", "ownerReferences", "finalizers"];
        metadata.retain(|name, _| compared.contains(&&**name));
        metadata.insert("deletionTimestamp".into(), json!(is_terminating));
    }
    object
}

pub(super) struct Difference {
    pub object: String,
    pub what: What,
}

pub(super) enum What {
    Extra,
    Missing,
    Field { field: PointerBuf, actual: Option<Value>, wanted: Option<Value> },
}

impl Difference {
    /// `""` for the whole object.
    pub fn field(&self) -> &str {
        match &self.what {
            What::Field { field, .. } => field.as_str(),
            What::Extra | What::Missing => "",
        }
    }

    /// `None` if there are none.
    pub fn describe(all: &[Self], heading: &str) -> Option<String> {
        let mut all = Vec::from_iter(all);
        // Annotations often hold only a digest of the other fields.
        all.sort_by_key(|difference| difference.field().starts_with("/metadata/annotations/"));
        let shown = all.iter().take(DIFFERENCES_SHOWN).map(|it| format!("\n  {it}"));
        let more = all.len().checked_sub(DIFFERENCES_SHOWN + 1);
        let more = more.map(|more| format!("\n  and {} more", more + 1));
        (!all.is_empty()).then(|| format!("{heading}:{}", String::from_iter(shown.chain(more))))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Option<Value>| value.as_ref().map_or("absent".into(), Value::to_string);
        match &self.what {
            What::Extra => write!(f, "{} is left over", self.object),
            What::Missing => write!(f, "{} is missing", self.object),
            What::Field { field, actual, wanted } => {
                write!(f, "{} {field} is {}, not {}", self.object, show(actual), show(wanted))
            }
        }
    }
}
