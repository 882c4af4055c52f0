//! Carries `managedFields` from one version of an object to another.
//!
//! The API server converts an object to the version of each entry in every apply, so an entry of a version that the
//! CRD no longer has makes applies fail. An entry comes to own what the conversion makes of its fields alone.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde_json::{Map, Value, json};

use super::{
    Crd,
    schema::{key_of, of_field},
};
use crate::Result;

/// The names in a `fieldsV1` tree, from the object down: `f:FIELD`, `k:KEYS` or `v:VALUE`.
type Path = Vec<String>;
type Paths = BTreeSet<Path>;

const METADATA: &str = "f:metadata";

/// An object in one version.
#[derive(Clone, Copy)]
pub(super) struct Versioned<'a> {
    pub object: &'a Value,
    pub version: &'a str,
}

/// Moves the entries of `old`'s version to `new`'s.
pub(super) fn carry_over(
    crd: &Crd,
    entries: &mut Vec<ManagedFieldsEntry>,
    old: Versioned,
    new: Versioned,
) -> Result<()> {
    let [from, to] = [old, new].map(|it| Some(crd.api_version(it.version)));
    let moved = Vec::from_iter(entries.extract_if(.., |entry| entry.api_version == from));
    let owned = Vec::from_iter(moved.iter().map(paths_in_entry));
    let converted = match crd.has_conversion() && !moved.is_empty() {
        true => convert_all(crd, &owned, old, new)?,
        false => owned,
    };
    for (mut entry, mut paths) in moved.into_iter().zip(converted) {
        entry.api_version.clone_from(&to);
        if let Some(at) = entries.iter().position(|other| identity(other) == identity(&entry)) {
            entry = entries.remove(at);
            paths.extend(paths_in_entry(&entry));
        }
        if !paths.is_empty() {
            entries.push(ManagedFieldsEntry { fields_v1: Some(FieldsV1(tree(&paths))), ..entry });
        }
    }
    // The server reads an empty list as "leave them as they are", and this as "none".
    if entries.is_empty() {
        entries.push(ManagedFieldsEntry::default());
    }
    Ok(())
}

/// The server keeps only one of two entries that are alike in these.
fn identity(entry: &ManagedFieldsEntry) -> [&Option<String>; 4] {
    [&entry.manager, &entry.operation, &entry.subresource, &entry.api_version]
}

fn convert_all(crd: &Crd, owned: &[Paths], old: Versioned, new: Versioned) -> Result<Vec<Paths>> {
    let paths_from = |keep: &dyn Fn(&Path) -> bool| -> Result<Paths> {
        let part = part_of(old.object, crd.schema(old.version), keep);
        Ok(paths_in(&crd.convert(&part, new.version)?, crd.schema(new.version)))
    };
    // What the conversion makes out of nothing is nobody's.
    let constant = paths_from(&|path| path.len() == 1).unwrap_or_default();
    let all = &paths_in(new.object, crd.schema(new.version)) - &constant;
    let mut converted = Vec::new();
    for owned in owned {
        converted.push(&paths_from(&|path| owned.contains(path))? & &all);
    }
    // A field that is made from those of several owners is shared among them.
    let unclaimed = converted.iter().fold(all, |rest, claimed| &rest - claimed);
    let shared =
        if unclaimed.is_empty() { unclaimed } else { &unclaimed & &paths_from(&|_| true)? };
    for (owned, converted) in owned.iter().zip(&mut converted) {
        if !shared.is_empty() {
            converted.extend(&shared - &paths_from(&|path| !owned.contains(path))?);
        }
        // An update also owns the maps that it has made, and metadata is not converted.
        let holds_one = |path: &Path| {
            converted.range(path.clone()..).next().is_some_and(|it| it.starts_with(path))
        };
        let kept = Vec::from_iter(
            owned.iter().filter(|path| path[0] == METADATA || holds_one(path)).cloned(),
        );
        converted.extend(kept);
    }
    Ok(converted)
}

/// A value within another, which can have an owner of its own.
struct Child<'a> {
    name: String,
    value: &'a Value,
    schema: &'a Value,
    /// Whether an apply owns it as well as what it holds. That is so for the entry of a map or a list.
    is_entry: bool,
}

/// Empty if the value is owned as a whole.
fn children<'a>(value: &'a Value, schema: &'a Value) -> Vec<Child<'a>> {
    let entry = |name, value, schema| Child { name, value, schema, is_entry: true };
    match (value, schema["x-kubernetes-list-type"].as_str()) {
        (Value::Object(fields), _) if schema["x-kubernetes-map-type"] != "atomic" => {
            Vec::from_iter(fields.iter().map(|(name, value)| Child {
                name: format!("f:{name}"),
                value,
                schema: of_field(schema, name).unwrap_or(&Value::Null),
                is_entry: schema["properties"].get(name).is_none(),
            }))
        }
        (Value::Array(items), Some("map")) => items
            .iter()
            .map(|item| entry(item_name("k:", key_of(item, schema)), item, &schema["items"]))
            .collect(),
        (Value::Array(items), Some("set")) => items
            .iter()
            .map(|item| entry(item_name("v:", item.clone()), item, &schema["items"]))
            .collect(),
        _ => Vec::new(),
    }
}

fn item_name(prefix: &str, mut key: Value) -> String {
    key.sort_all_objects();
    format!("{prefix}{key}")
}

/// The fields of an object that a conversion can move.
fn contents<'a>(object: &'a Value, schema: &'a Value) -> impl Iterator<Item = Child<'a>> {
    let fixed = ["f:apiVersion", "f:kind", METADATA];
    children(object, schema).into_iter().filter(move |child| !fixed.contains(&&*child.name))
}

/// What an apply of this object would own, but for its metadata.
fn paths_in(object: &Value, schema: &Value) -> Paths {
    fn add(child: Child, path: &mut Path, paths: &mut Paths) {
        path.push(child.name);
        let below = children(child.value, child.schema);
        if child.is_entry || below.is_empty() {
            paths.insert(path.clone());
        }
        below.into_iter().for_each(|child| add(child, path, paths));
        path.pop();
    }
    let mut paths = Paths::new();
    contents(object, schema).for_each(|child| add(child, &mut Path::new(), &mut paths));
    paths
}

/// The object with only the values at the paths that are to be kept, and all its metadata.
fn part_of(object: &Value, schema: &Value, keep: &dyn Fn(&Path) -> bool) -> Value {
    fn select(child: &Child, path: &mut Path, keep: &dyn Fn(&Path) -> bool) -> Option<Value> {
        path.push(child.name.clone());
        let below = children(child.value, child.schema);
        let kept =
            Vec::from_iter(below.iter().filter_map(|it| Some((it, select(it, path, keep)?))));
        let is_kept = !kept.is_empty() || keep(path);
        path.pop();
        is_kept.then(|| match child.value {
            whole if below.is_empty() => whole.clone(),
            Value::Array(_) => Value::from_iter(kept.into_iter().map(|(item, mut part)| {
                if let (Value::Object(fields), Value::Object(key)) =
                    (&mut part, key_of(item.value, child.schema))
                {
                    fields.extend(key);
                }
                part
            })),
            _ => Value::from_iter(kept.into_iter().map(|(field, part)| (&field.name[2..], part))),
        })
    }
    let mut part = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]});
    for child in contents(object, schema) {
        if let Some(value) = select(&child, &mut Path::new(), keep) {
            part[&child.name[2..]] = value;
        }
    }
    part
}

fn paths_in_entry(entry: &ManagedFieldsEntry) -> Paths {
    fn add(tree: &Value, path: &mut Path, paths: &mut Paths) {
        let mut below = tree.as_object().into_iter().flatten().peekable();
        if !path.is_empty() && (below.peek().is_none() || tree.get(".").is_some()) {
            paths.insert(path.clone());
        }
        for (name, tree) in below.filter(|(name, _)| *name != ".") {
            // Go escapes other characters in JSON than we do.
            let item = name.split_at_checked(2).filter(|(prefix, _)| *prefix != "f:");
            let item = item.and_then(|(prefix, key)| Some(item_name(prefix, key.parse().ok()?)));
            path.push(item.unwrap_or_else(|| name.clone()));
            add(tree, path, paths);
            path.pop();
        }
    }
    let mut paths = Paths::new();
    entry.fields_v1.iter().for_each(|fields| add(&fields.0, &mut Path::new(), &mut paths));
    paths
}

fn tree(paths: &Paths) -> Value {
    let mut root = Value::Object(Map::new());
    // Backwards, so that a path comes after those below it.
    for path in paths.iter().rev() {
        let node = path.iter().fold(&mut root, |node, name| &mut node[name]);
        match node {
            Value::Null => *node = json!({}),
            _ => node["."] = json!({}),
        }
    }
    root
}
