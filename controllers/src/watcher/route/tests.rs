use serde::Deserialize;

use super::*;

fn watcher() -> Value {
    json!({
        "metadata": {"namespace": "kcp", "name": "w", "uid": "1", "labels": {MANAGED_BY: "klm"}},
        "spec": {
            "serviceInfo": {"name": "events", "namespace": "svc", "port": 8082},
            "gateway": {"selector": {"matchLabels": {"gw": "a"}}},
        },
    })
}

/// `servers` has the hosts of each server.
fn gateway(key: &str, servers: &[&[&str]]) -> Arc<Gateway> {
    let key = Key::from(key);
    let servers = Vec::from_iter(servers.iter().map(|hosts| json!({"hosts": hosts})));
    let metadata = json!({"namespace": key.namespace(), "name": key.name()});
    serde_json::from_value(json!({"metadata": metadata, "spec": {"servers": servers}})).unwrap()
}

fn one_gateway() -> [Arc<Gateway>; 1] {
    [gateway("istio/gw", &[&["a"]])]
}

fn plan(
    watcher: &Value,
    flags: &Flags,
    gateways: &[Arc<Gateway>],
    stored: Value,
) -> Result<Value, String> {
    let watcher = Watcher::deserialize(watcher).unwrap();
    let stored: Option<VirtualService> = serde_json::from_value(stored).unwrap();
    Route::of(&watcher, flags)
        .and_then(|route| route.virtual_service(gateways, stored.as_ref()))
        .map(|(service, _)| json!(service))
        .map_err(|problem| problem.to_string())
}

fn reference(uid: &str) -> Value {
    json!({"apiVersion": "operator.kyma-project.io/v1beta2", "kind": "Watcher", "name": "w", "uid": uid})
}

#[test]
fn a_planned_virtual_service_needs_no_further_change() {
    let planned = plan(&watcher(), &Flags::default(), &one_gateway(), Value::Null).unwrap();
    assert_eq!(planned["metadata"]["ownerReferences"], json!([reference("1")]));
    assert_eq!(plan(&watcher(), &Flags::default(), &one_gateway(), planned.clone()), Ok(planned));
}

#[test]
fn an_invalid_watcher_is_told_which_field_is_wrong() {
    let no_manager =
        "invalid watcher: label operator.kyma-project.io/managed-by is missing or empty";
    let port =
        |port: i64| format!("invalid watcher: spec.serviceInfo.port {port} is outside 1-65535");
    let selector = |cause| format!("error converting label selector: {cause}");
    for (field, value, expected) in [
        ("/metadata/labels", json!({}), no_manager.into()),
        ("/metadata/labels", json!({MANAGED_BY: ""}), no_manager.into()),
        ("/spec", json!({}), "invalid watcher: spec.serviceInfo.name is empty".into()),
        (
            "/spec/serviceInfo/namespace",
            json!(""),
            "invalid watcher: spec.serviceInfo.namespace is empty".into(),
        ),
        ("/spec/serviceInfo/port", json!(0), port(0)),
        ("/spec/serviceInfo/port", json!(65536), port(65536)),
        ("/spec/serviceInfo/port", json!((1_i64 << 32) + 80), port((1 << 32) + 80)),
        (
            "/spec/gateway/selector/matchLabels/gw",
            json!("a,b=c"),
            selector(r#""a,b=c" is not a valid label value"#),
        ),
        (
            "/spec/gateway/selector",
            json!({"matchExpressions": [{"key": "gw", "operator": "In"}]}),
            selector("operator In has the wrong number of values"),
        ),
    ] {
        let mut watcher = watcher();
        *watcher.pointer_mut(field).unwrap() = value;
        assert_eq!(plan(&watcher, &Flags::default(), &one_gateway(), Value::Null), Err(expected));
    }
}

#[test]
fn gateways_go_in_text_order_and_each_host_appears_once() {
    let bare = || vec![gateway("a/g", &[&["x"]]), gateway("b/g", &[&[], &[]])];
    let none = r#"can't find matching Istio Gateway. Label selector: "gw=a""#;
    for (gateways, local, expected) in [
        (
            vec![gateway("a/g", &[&["z", "y"]]), gateway("a-b/g", &[&["y"], &["x", "y"]])],
            false,
            Ok(json!([["a-b/g", "a/g"], ["y", "x", "z"]])),
        ),
        (vec![gateway("a/g", &[&[], &["x"]])], false, Ok(json!([["a/g"], ["x"]]))),
        (bare(), false, Err("for gateway b/g: can't find Istio Gateway servers hosts")),
        (bare(), true, Ok(json!([["a/g", "b/g"], ["*"]]))),
        (vec![], false, Err(none)),
        (vec![], true, Err(none)),
    ] {
        let flags = Flags { enable_watcher_local_testing: local, ..Flags::default() };
        let planned = plan(&watcher(), &flags, &gateways, Value::Null);
        let planned = planned.map(|to| json!([to["spec"]["gateways"], to["spec"]["hosts"]]));
        assert_eq!(planned, expected.map_err(String::from));
    }
}

#[test]
fn ownership_is_set_and_other_metadata_kept() {
    let theirs = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "w", "uid": "9"});
    let metadata = |namespace, owner, references: Value| {
        let annotations = json!({OWNED_BY: owner, "note": "kept"});
        let mut metadata = json!({"namespace": namespace, "name": "w", "annotations": annotations});
        if !references.is_null() {
            metadata["ownerReferences"] = references;
        }
        metadata
    };
    for (flag, stored, expected) in [
        (
            "",
            metadata("kcp", "", json!([theirs])),
            Ok(metadata("kcp", "kcp/w", json!([theirs, reference("1")]))),
        ),
        (
            "",
            metadata("kcp", "kcp/w", json!([reference("0")])),
            Ok(metadata("kcp", "kcp/w", json!([reference("1")]))),
        ),
        ("far", metadata("far", "", Value::Null), Ok(metadata("far", "kcp/w", Value::Null))),
        (
            "far",
            metadata("far", "b/w", Value::Null),
            Err("virtual service far/w belongs to watcher b/w"),
        ),
    ] {
        let virtual_service_namespace = crate::watcher::flags::namespace_or_empty(flag).unwrap();
        let flags = Flags { virtual_service_namespace, ..Flags::default() };
        let stored = json!({"metadata": stored, "spec": {"http": [{"name": "kcp/w"}]}});
        let planned = plan(&watcher(), &flags, &one_gateway(), stored);
        assert_eq!(planned.map(|to| to["metadata"].clone()), expected.map_err(String::from));
    }
}

#[test]
fn the_manager_comes_from_the_spec_first_and_stays_one_path_segment() {
    let invalid = r#"invalid watcher: spec.manager "../a" is not a valid label value"#;
    for (manager, labels, expected) in [
        ("own", json!({MANAGED_BY: "klm"}), Ok("/v1/own/event")),
        ("own", json!({}), Ok("/v1/own/event")),
        ("", json!({MANAGED_BY: "klm"}), Ok("/v1/klm/event")),
        ("../a", json!({MANAGED_BY: "klm"}), Err(invalid)),
    ] {
        let mut watcher = watcher();
        (watcher["spec"]["manager"], watcher["metadata"]["labels"]) = (json!(manager), labels);
        let planned = plan(&watcher, &Flags::default(), &one_gateway(), Value::Null);
        let prefix = planned.map(|to| to["spec"]["http"][0]["match"][0]["uri"]["prefix"].clone());
        assert_eq!(prefix, expected.map(Value::from).map_err(String::from));
    }
}
