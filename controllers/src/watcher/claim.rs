//! Whose route a VirtualService is. No I/O.

use kube::{Resource, core::ObjectMeta};
use serde_json::Value;
use watchkeep::Key;

use super::{
    prefix,
    types::{OWNED_BY, Watcher},
};

/// The Watcher that a VirtualService's metadata names: in our annotation or, as later releases of the original do, in
/// an owner reference.
pub fn named_owner(service: &ObjectMeta) -> Option<Key> {
    let annotated = service.annotations.as_ref().and_then(|all| all.get(OWNED_BY));
    let annotated = annotated.filter(|owner| !owner.is_empty()).map(|owner| owner.as_str().into());
    annotated.or_else(|| {
        let reference = service.owner_references.iter().flatten().find(|owner| {
            let group = owner.api_version.split('/').next().unwrap_or_default();
            owner.kind == Watcher::kind(&()) && group == Watcher::group(&())
        })?;
        Some(Key::new(service.namespace.as_deref()?, &reference.name))
    })
}

/// The Watcher whose route this is, or `None` if it is no Watcher's. `watcher` asks, and its routes lead to `manager`.
///
/// The original marks nothing, but writes one HTTP route, which it names after the Watcher.
pub fn owner(
    service: &ObjectMeta,
    spec: &Value,
    watcher: &Key,
    manager: Option<&str>,
) -> Option<Key> {
    named_owner(service).or_else(|| {
        let [route] = &spec["http"].as_array()?[..] else { return None };
        if !spec["tcp"].is_null() || !spec["tls"].is_null() {
            return None;
        }
        let named = route["name"].as_str().map(Key::from);
        named.filter(|key| key.namespace().is_some() && key.name() == watcher.name()).or_else(
            || {
                let (_, leads_to) = prefix::parse(route["match"][0]["uri"]["prefix"].as_str()?)?;
                (Some(leads_to) == manager).then(|| watcher.clone())
            },
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_route_is_known_by_its_marks_or_by_the_originals_shape() {
        let reference = |group: &str| json!({"ownerReferences": [{"apiVersion": format!("{group}/v1"), "kind": "Watcher", "name": "w", "uid": "1"}]});
        let route = |name, prefix| json!({"name": name, "match": [{"uri": {"prefix": prefix}}]});
        let (ours, none) = (route("kcp/w", "/v1/klm/event"), Value::Null);
        for (mut metadata, spec, expected) in [
            (json!({"annotations": {OWNED_BY: "kcp/w"}}), none.clone(), Some("kcp/w")),
            (json!({"annotations": {OWNED_BY: "b/w"}}), json!({"http": [ours]}), Some("b/w")),
            (reference("operator.kyma-project.io"), none.clone(), Some("kcp/w")),
            (reference("watcher.openstack.org"), none.clone(), None),
            (json!({}), json!({"http": [route("kcp/w", "/edited")]}), Some("kcp/w")),
            (json!({}), json!({"http": [route("b/w", "/v1/klm/event")]}), Some("b/w")),
            (json!({}), json!({"http": [route("", "/v2/klm/event")]}), Some("kcp/w")),
            (json!({}), json!({"http": [route("w", "/v1/payments/event")]}), None),
            (json!({}), json!({"http": [ours, route("shop", "/")]}), None),
            (json!({}), json!({"http": [ours], "tcp": [{}]}), None),
            (json!({"annotations": {OWNED_BY: ""}}), none, None),
        ] {
            metadata["namespace"] = json!("kcp");
            let found = owner(&from_value(metadata).unwrap(), &spec, &"kcp/w".into(), Some("klm"));
            assert_eq!(found, expected.map(Key::from), "{spec}");
        }
    }
}
