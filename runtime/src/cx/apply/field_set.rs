//! The parts of `managedFields` that an apply needs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The names of nested [`FieldSet`]s, from the object down.
pub(super) type Path = Vec<String>;

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Entry {
    pub manager: String,
    operation: String,
    pub subresource: String,
    pub api_version: String,
    time: Option<String>,
    fields_type: String,
    #[serde(rename = "fieldsV1")]
    pub fields: FieldSet,
}

impl Entry {
    pub fn apply_by(manager: &str, api_version: &str, fields: FieldSet) -> Self {
        Self {
            manager: manager.into(),
            operation: "Apply".into(),
            api_version: api_version.into(),
            fields_type: "FieldsV1".into(),
            fields,
            ..Self::default()
        }
    }

    /// The entries of an object. A server without field management has none.
    pub fn all_of(object: &watchkeep_client::Received) -> Vec<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            managed_fields: Vec<Entry>,
        }
        object.whole().map_or(Vec::new(), |o: Object| o.metadata.managed_fields)
    }

    pub fn is_update(&self) -> bool {
        self.operation == "Update" && self.subresource.is_empty()
    }

    pub fn is_apply_by(&self, manager: &str) -> bool {
        self.manager == manager && self.operation == "Apply" && self.subresource.is_empty()
    }
}

/// A `fieldsV1` tree: the owned children of a value, named `f:FIELD`, `k:KEYS` or `v:VALUE`, and `.` for itself.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct FieldSet(BTreeMap<String, FieldSet>);

impl FieldSet {
    pub fn applied_by(manager: &str, entries: Vec<Entry>) -> Self {
        let ours = entries.into_iter().find(|entry| entry.is_apply_by(manager));
        ours.map(|entry| entry.fields).unwrap_or_default()
    }

    /// Only the value at `path`.
    pub fn at(path: &[String]) -> Self {
        path.iter().rfold(Self::default(), |within, name| Self([(name.clone(), within)].into()))
    }

    /// A path for a log line. It names the key of a list entry, as `kubectl` does.
    pub fn show(path: &[String]) -> String {
        let step = |name: &String| match name.split_at_checked(2) {
            Some(("f:", field)) => format!(".{field}"),
            Some(("k:", key)) => format!("[{key}]"),
            _ => "[]".into(),
        };
        path.iter().map(step).collect()
    }

    /// The name of a list entry, which these fields identify.
    pub fn item_name(entry: &Value, names: &BTreeSet<&str>) -> String {
        match names.is_empty() {
            true => format!("v:{entry}"),
            false => format!(
                "k:{}",
                Value::from_iter(names.iter().map(|name| (*name, entry[name].clone())))
            ),
        }
    }

    /// The largest parts of this set that `manifest` does not have.
    pub fn beyond(&self, manifest: &Value) -> Vec<(Path, &Self)> {
        let items = Vec::from_iter(self.named_items());
        let entries = manifest.as_array().map_or(&[][..], Vec::as_slice);
        let paired = pair(entries, &items, &key_names(items.iter().map(|(key, _)| key)));
        let entries = HashMap::<_, _>::from_iter(
            paired.into_iter().zip(entries).filter_map(|(item, entry)| Some((item?.1, entry))),
        );
        let mut found = Vec::new();
        for (name, within) in self.0.iter().filter(|(name, _)| *name != ".") {
            match name
                .strip_prefix("f:")
                .map_or_else(|| entries.get(&**name).copied(), |field| manifest.get(field))
            {
                None => found.push((vec![name.clone()], within)),
                Some(_) if within.is_leaf() => {}
                Some(value) => {
                    found.extend(within.beyond(value).into_iter().map(|(mut path, part)| {
                        path.insert(0, name.clone());
                        (path, part)
                    }))
                }
            }
        }
        found
    }

    /// Removes what is at `path`, or `only` some of it. A list entry always goes whole.
    pub fn remove(&mut self, path: &[String], only: Option<&Self>) {
        let Some((name, rest)) = path.split_first() else { return };
        let Some(within) = self.0.get_mut(name) else { return };
        let was_empty = within.0.is_empty();
        match only.filter(|_| name.starts_with("f:")) {
            _ if !rest.is_empty() => within.remove(rest, only),
            None => within.0.clear(),
            Some(only) => {
                within.0.remove(".");
                only.0
                    .iter()
                    .for_each(|(name, only)| within.remove(std::slice::from_ref(name), Some(only)));
            }
        }
        // An empty set would stand for the value itself.
        if within.0.is_empty() && (rest.is_empty() || !was_empty) {
            self.0.remove(name);
        }
    }

    pub fn add(&mut self, other: Self) {
        for (name, theirs) in other.0 {
            let Some(ours) = self.0.get_mut(&name) else {
                self.0.insert(name, theirs);
                continue;
            };
            // An empty set stands for the value itself, which is `.` once there are children.
            if ours.0.is_empty() != theirs.0.is_empty() {
                ours.0.insert(".".into(), Self::default());
            }
            ours.add(theirs);
        }
    }

    pub fn is_leaf(&self) -> bool {
        self.0.keys().all(|name| name == ".")
    }

    /// Whether the value itself is owned, and not only some of what it holds.
    pub fn is_member(&self) -> bool {
        self.0.is_empty() || self.0.contains_key(".")
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.0.get(name)
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        self.0.get(&format!("f:{name}"))
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|name| name.strip_prefix("f:"))
    }

    /// The owned entries of a list, each with its key fields or, in a set, its value.
    pub fn items(&self) -> impl Iterator<Item = (Value, &Self)> {
        self.named_items().map(|(key, name)| (key, &self.0[name]))
    }

    /// As [`items`](Self::items), with each one's name in this set.
    pub fn named_items(&self) -> impl Iterator<Item = (Value, &str)> {
        self.0.keys().filter_map(|name| {
            let key = name.strip_prefix("k:").or(name.strip_prefix("v:"))?;
            Some((serde_json::from_str(key).ok()?, &**name))
        })
    }
}

/// The fields that identify the entries of a list, given the keys of its items. A set has none.
pub(super) fn key_names<'a>(keys: impl Iterator<Item = &'a Value>) -> BTreeSet<&'a str> {
    keys.filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str).collect()
}

/// The text of an entry's key fields or, in a set, of its value.
pub(super) fn key_of(entry: &Value, names: &BTreeSet<&str>) -> String {
    match names.is_empty() {
        true => entry.to_string(),
        false => names.iter().map(|name| format!("{},", entry[name])).collect(),
    }
}

/// Pairs each wanted entry with its `managedFields` item. An entry may omit a defaulted key field.
pub(super) fn pair<'a, T>(
    wanted: &[Value],
    items: &'a [(Value, T)],
    names: &BTreeSet<&str>,
) -> Vec<Option<&'a (Value, T)>> {
    // A port with no protocol is not the UDP port of the same number.
    let with_default = |entry: &Value| {
        let mut key =
            Map::from_iter(names.iter().map(|name| ((*name).to_owned(), entry[name].clone())));
        key.get_mut("protocol")
            .filter(|protocol| protocol.is_null())
            .into_iter()
            .for_each(|protocol| *protocol = "TCP".into());
        Value::from(key)
    };
    let is_ports =
        names.contains("protocol") && (names.contains("port") || names.contains("containerPort"));
    let ports = is_ports.then(|| Vec::from_iter(wanted.iter().map(with_default)));
    let wanted = ports.as_deref().unwrap_or(wanted);
    // Entries that specify more of their key fields are paired first.
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (number, entry) in wanted.iter().enumerate() {
        let given = BTreeSet::from_iter(names.iter().copied().filter(|n| !entry[n].is_null()));
        groups.entry((names.len() - given.len(), given)).or_default().push(number);
    }
    let (mut paired, mut free) = (vec![None; wanted.len()], BTreeSet::from_iter(0..items.len()));
    for ((_, given), numbers) in groups {
        let mut by_key: HashMap<_, _> =
            free.iter().map(|&at| (key_of(&items[at].0, &given), at)).collect();
        for number in numbers {
            let found = by_key.remove(&key_of(&wanted[number], &given));
            paired[number] = found.filter(|at| free.remove(at)).map(|at| &items[at]);
        }
    }
    paired
}
