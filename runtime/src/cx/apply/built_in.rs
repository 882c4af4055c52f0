//! Where an apply of a built-in kind does not do what a create of the same manifest would.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use watchkeep_client::Kind;

use super::field_set::FieldSet;

const SERVICE_ACCOUNT: &str = "serviceAccountName";
/// The server fills in each of the two from the other.
const OLD_SERVICE_ACCOUNT: &str = "serviceAccount";

fn pod_spec_path(kind: &Kind) -> Option<&'static [&'static str]> {
    Some(match (&*kind.resource.group, &*kind.resource.plural) {
        ("", "pods") => &["spec"],
        ("", "podtemplates") => &["template", "spec"],
        ("batch", "cronjobs") => &["spec", "jobTemplate", "spec", "template", "spec"],
        ("apps" | "batch", _) | ("", "replicationcontrollers") => &["spec", "template", "spec"],
        _ => return None,
    })
}

fn pod_spec<'a>(kind: &Kind, manifest: &'a mut Value) -> Option<&'a mut Value> {
    let spec = pod_spec_path(kind)?.iter().try_fold(manifest, |value, name| value.get_mut(name));
    spec.filter(|spec| spec.is_object())
}

/// A list that is merged by name, although its entries need not have one.
fn secret_references(kind: &Kind) -> Option<String> {
    match (&*kind.resource.group, &*kind.resource.plural) {
        ("", "serviceaccounts") => Some("/secrets".into()),
        _ => Some(format!("/{}/imagePullSecrets", pod_spec_path(kind)?.join("/"))),
    }
}

/// Returns whether there were any.
fn drop_nameless(references: &mut Value) -> bool {
    let is_nameless = |entry: &mut Value| entry["name"].as_str().is_none_or(str::is_empty);
    references.as_array_mut().is_some_and(|all| all.extract_if(.., is_nameless).count() > 0)
}

/// A merge patch that removes references with no name. They mean nothing, and make the server fail every apply.
pub(super) fn without_nameless(kind: &Kind, mut stored: Value) -> Option<Value> {
    let path = secret_references(kind)?;
    let references = stored.pointer_mut(&path)?;
    let names = path.rsplit('/').filter(|name| !name.is_empty());
    drop_nameless(references)
        .then(|| names.fold(references.take(), |within, name| json!({name: within})))
}

/// Rewrites a manifest that a create would take and an apply would not, keeping its meaning.
pub(super) fn normalise(kind: &Kind, manifest: &mut Value) {
    drop_repeats(manifest.pointer_mut("/metadata/finalizers"));
    if let Some(secrets) = secret_references(kind).and_then(|path| manifest.pointer_mut(&path)) {
        drop_nameless(secrets);
        drop_repeats(Some(secrets));
    }
    let Some(pod) = pod_spec(kind, manifest) else { return };
    if pod[SERVICE_ACCOUNT].is_null() && !pod[OLD_SERVICE_ACCOUNT].is_null() {
        pod[SERVICE_ACCOUNT] = pod[OLD_SERVICE_ACCOUNT].clone();
    }
    if pod[SERVICE_ACCOUNT] == "" && pod[OLD_SERVICE_ACCOUNT].is_null() {
        pod[OLD_SERVICE_ACCOUNT] = "".into();
    }
    if let Some(Value::Array(aliases)) = pod.get_mut("hostAliases") {
        join_host_aliases(aliases);
    }
    for list in ["initContainers", "containers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            drop_repeats(container.get_mut("ports"));
            if let Some(Value::Array(variables)) = container.get_mut("env") {
                drop_overridden(variables);
            }
        }
    }
}

/// Empties both names of a service account that the manifest no longer has, or the server would fill it in again.
pub(super) fn clear_service_account(kind: &Kind, manifest: &mut Value, owned: &FieldSet) {
    let mut path = pod_spec_path(kind).into_iter().flatten().chain([&SERVICE_ACCOUNT]);
    let was_ours = path.try_fold(owned, |set, name| set.field(name)).is_some();
    if let Some(pod) =
        pod_spec(kind, manifest).filter(|pod| was_ours && pod[SERVICE_ACCOUNT].is_null())
    {
        (pod[SERVICE_ACCOUNT], pod[OLD_SERVICE_ACCOUNT]) = ("".into(), "".into());
    }
}

fn drop_repeats(list: Option<&mut Value>) {
    if let Some(Value::Array(entries)) = list.filter(|list| list.get(1).is_some()) {
        let mut seen = HashSet::new();
        entries.retain(|entry| seen.insert(entry.clone()));
    }
}

fn join_host_aliases(aliases: &mut Vec<Value>) {
    let mut places = HashMap::new();
    for mut alias in std::mem::take(aliases) {
        let at = *places.entry(alias["ip"].clone()).or_insert(aliases.len());
        let first = aliases.get_mut(at).and_then(|first| first.get_mut("hostnames"));
        match (first, alias.get_mut("hostnames")) {
            (Some(Value::Array(names)), Some(Value::Array(more))) => names.append(more),
            _ => aliases.push(alias),
        }
    }
}

/// Of variables with one name, the last wins. An earlier one stays if `$(NAME)` reads it, and the server then names it.
fn drop_overridden(variables: &mut Vec<Value>) {
    let (mut overridden, mut is_kept) = (HashSet::new(), Vec::new());
    for variable in variables.iter().rev() {
        let is_needed = variable["name"].as_str().is_none_or(|name| overridden.insert(name));
        let references = variable["value"]
            .as_str()
            .filter(|_| is_needed)
            .unwrap_or_default()
            .split("$(")
            .skip(1);
        references
            .filter_map(|rest| rest.split_once(')'))
            .for_each(|(name, _)| _ = overridden.remove(name));
        is_kept.push(is_needed);
    }
    variables.retain(|_| is_kept.pop().unwrap_or(true));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overridden_variable_goes_unless_another_reads_it() {
        let kept = |variables: &[(&str, &str)]| {
            let mut all = Vec::from_iter(
                variables.iter().map(|(name, value)| json!({"name": name, "value": value})),
            );
            drop_overridden(&mut all);
            Value::from_iter(all.iter().map(|variable| variable["value"].clone()))
        };
        assert_eq!(
            kept(&[("A", "1"), ("B", "2"), ("A", "3"), ("C", "$(A)")]),
            json!(["2", "3", "$(A)"])
        );
        assert_eq!(kept(&[("A", "1"), ("A", "$(A):2")]), json!(["1", "$(A):2"]));
    }
}
