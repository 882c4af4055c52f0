//! Whether a mutation's patch could make a valid update invalid.
//!
//! No schema says which fields are immutable. But the update itself shows that those which it changes are not.

use json_patch::Patch;
use serde_json::Value;

/// Whether `patch` changes only labels, annotations, and fields in which `sent` differs from `stored`.
///
/// The answer is for the whole patch, since a part may be invalid alone, as a mount is without its volume.
pub(super) fn is_safe(patch: &Patch, sent: &Value, stored: &Value) -> bool {
    let is_deleted = !stored["metadata"]["deletionTimestamp"].is_null();
    patch.iter().all(|operation| {
        let path =
            Vec::from_iter(operation.path().tokens().map(|token| token.decoded().into_owned()));
        let path = Vec::from_iter(path.iter().map(|token| &**token));
        match path[..] {
            ["metadata", "labels", ..] => true,
            ["metadata", "annotations", ..] if !names_kubernetes(operation) => true,
            // To add one is invalid, and to put one back makes the delete hang.
            ["metadata", "finalizers", ..] if is_deleted => false,
            _ => is_changed(&path, sent, stored),
        }
    })
}

/// Some of Kubernetes' own annotations are immutable, such as a Pod's AppArmor profile.
fn names_kubernetes(operation: &json_patch::PatchOperation) -> bool {
    serde_json::to_string(operation).is_ok_and(|text| text.contains("kubernetes.io"))
}

/// Whether the update sets, changes or removes this field, or adds or removes something that holds it.
fn is_changed(path: &[&str], sent: &Value, stored: &Value) -> bool {
    let Some((step, rest)) = path.split_first() else { return sent != stored };
    let [sent, stored] = [sent, stored].map(|value| match value {
        Value::Array(items) => step.parse().ok().and_then(|at: usize| items.get(at)),
        _ => value.get(step),
    });
    match (sent, stored) {
        (Some(sent), Some(stored)) => is_changed(rest, sent, stored),
        (sent, stored) => sent.is_some() || stored.is_some(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_is_safe_where_the_update_or_kubernetes_shows_that_a_field_may_change() {
        let stored = json!({"metadata": {}, "spec": {"a": 1, "list": [{"name": "a"}]}});
        let merged = |base: &Value, change: &Value| {
            let mut merged = base.clone();
            json_patch::merge(&mut merged, change);
            merged
        };
        let spec = |spec: Value| json!({"spec": spec});
        let annotated = |key: &str| json!({"metadata": {"annotations": {key: "a"}}});
        let second = |item: Value| spec(json!({"list": [{"name": "a"}, item]}));
        for (update, mutation, wanted) in [
            (spec(json!({"a": 2})), spec(json!({"a": 3})), true),
            (spec(json!({"a": null})), spec(json!({"a": 1})), true),
            (second(json!({"name": "b"})), second(json!({"name": "b", "more": 1})), true),
            (json!({}), json!({"metadata": {"labels": {"app.kubernetes.io/name": "a"}}}), true),
            (json!({}), annotated("example.com/a"), true),
            (json!({}), annotated("container.apparmor.security.beta.kubernetes.io/a"), false),
            (json!({}), spec(json!({"a": 3})), false),
            (json!({}), spec(json!({"a": null})), false),
            (json!({}), second(json!({"name": "b"})), false),
            (spec(json!({"a": 2})), spec(json!({"a": 3, "b": 1})), false),
        ] {
            let sent = merged(&stored, &update);
            let patch = json_patch::diff(&sent, &merged(&sent, &mutation));
            assert_eq!(is_safe(&patch, &sent, &stored), wanted, "{update} then {mutation}");
        }
    }
}
